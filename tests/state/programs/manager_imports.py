import glob
import multiprocessing as mp
import sys

mp.set_start_method(sys.argv[1], force=True)
sys.path.append("site-packages")
import heavy  # noqa: E402, F401


class Result:
    scale = 1


Result.scale = 3
with mp.Manager() as manager:
    results = manager.list([1])
    print(results[0], len(glob.glob("*.imported")))
    results.append(Result())
    print(results[1].scale, len(glob.glob("*.imported")))
