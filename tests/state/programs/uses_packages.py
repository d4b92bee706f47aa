import io
import multiprocessing as mp
import sys

import h5py
import joblib
import psutil
import tqdm
from PIL import Image

from tests.state.programs.workers import in_worker

mp.set_start_method(sys.argv[1], force=True)


def use(name):
    list(tqdm.tqdm(range(3), file=io.StringIO()))
    psutil.Process().memory_percent()
    Image.new("L", (2, 2)).save(f"{name}.png")
    Image.open(f"{name}.png").close()
    joblib.dump([1], f"{name}.pkl")
    h5py.File(f"{name}.h5", "w").close()


use("parent")
psutil.virtual_memory()
psutil.cpu_percent()
Image.init()
in_worker(use, "worker")
print("done")
