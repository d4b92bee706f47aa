"""Print which modules for copying state a plain guarded start has loaded."""

import multiprocessing as mp
import sys

import winsafe_mp

winsafe_mp.install()


def loaded():
    return [name for name in sys.modules if "cloudpickle" in name or "._state." in name]


if __name__ == "__main__":
    with mp.get_context("spawn").Pool(1) as pool:
        print(*sorted({name.rpartition(".")[2] for name in loaded() + pool.apply(loaded)}))
