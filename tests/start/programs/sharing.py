"""No guard. What a fork shares stays shared, what it copies is a copy, and the rest costs nothing."""

import multiprocessing as mp
import sys
import tempfile
import threading
from multiprocessing import shared_memory

import numpy as np

if sys.argv[1:]:
    mp.set_start_method(sys.argv.pop())

raw, locked, block = mp.RawArray("d", 6), mp.Array("i", 3), shared_memory.SharedMemory(create=True, size=16)
grid = np.frombuffer(raw).reshape(2, 3)
views = {
    "column": grid[::-1, 1],
    "locked": np.ctypeslib.as_array(locked.get_obj()),
    "block": np.ndarray(2, np.int64, block.buf),
    "file": np.memmap("table.bin", np.int16, "w+", shape=(2, 2))[1],
}
private = np.zeros((2, 2))
row = private[0]
manager = mp.Manager()
scores, done, turn = manager.dict(), mp.Event(), mp.Condition(locked.get_lock())
near, far = mp.Pipe()
closed = mp.Pipe()
closed[0].close()
folder = tempfile.TemporaryDirectory()


class Noisy:
    lock = threading.Lock()
    step = 5

    def __del__(self):
        print("finalized")


noisy = Noisy()


def work(counter):
    for view in views.values():
        view[0] += noisy.step
    row[1] = 3
    with turn, counter.get_lock():
        counter[2] = 9
    scores["seen"] = private.tolist(), counter is locked, closed[0].closed
    far.send(bool(folder))
    done.set()


worker = mp.Process(target=work, args=(locked,))
worker.start()
print(near.recv(), done.wait())
worker.join()
print(grid.tolist(), locked[:], views["block"].tolist(), views["file"].tolist(), private.any())
print(dict(scores))
views.clear()
block.close()
block.unlink()
folder.cleanup()
