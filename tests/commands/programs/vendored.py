"""Use the copy of the package in `vendor`. The worker's error lists the dependencies that it has loaded."""

import multiprocessing
import sys


def work(link):
    heavy = {"filelock", "portalocker", "multiprocess", "dill", "cloudpickle", "numpy"}
    raise KeyError(sorted(heavy & set(sys.modules)), "vendor" in sys.modules["winsafe_mp"].__file__)


if __name__ == "__main__":
    sys.path.insert(0, "vendor")
    import winsafe_mp

    assert [name for name in sys.modules if name.startswith("winsafe_mp")] == ["winsafe_mp"]
    winsafe_mp.install()
    assert not {"filelock", "portalocker", "multiprocess", "cloudpickle", "numpy"} & set(sys.modules)
    near, far = multiprocessing.Pipe()
    multiprocessing.get_context("spawn").Process(target=work, args=(far,)).start()
    near.recv()
