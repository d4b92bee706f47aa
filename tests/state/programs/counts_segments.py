import multiprocessing as mp
import os
import sys

import numpy as np

mp.set_start_method(sys.argv[1], force=True)
table, go = np.ones(10**6), mp.Event()


def segments():
    links = (f"/proc/self/fd/{each}" for each in os.listdir("/proc/self/fd"))
    return sum(os.path.islink(each) and "winsafe_mp data" in os.readlink(each) for each in links)


workers = [mp.Process(target=lambda: table.sum() and go.wait()) for _ in range(3)]
for each in workers:
    each.start()
print(segments())
go.set()
for each in workers:
    each.join()
print(segments())
