"""Globals that view shared memory which is gone: freed_memory.py numpy|torch."""

import importlib
import multiprocessing as mp
import sys
from multiprocessing.shared_memory import SharedMemory

import numpy as np

library = importlib.import_module(sys.argv[1])


def work():
    return "fine"


if __name__ == "__main__":
    block = SharedMemory(create=True, size=8_000_000)
    frames = np.ndarray(1_000_000, float, buffer=block.buf)
    parts = {"half": getattr(library, "from_numpy", np.asarray)(frames)[::2]}
    block.close(), block.unlink()
    globals()[1] = "no name"
    with mp.get_context("spawn").Pool(1) as pool:
        print(pool.apply(work))
