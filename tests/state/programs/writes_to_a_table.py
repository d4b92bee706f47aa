import multiprocessing as mp
import sys

import numpy as np

from tests.state.programs.workers import in_worker

mp.set_start_method(sys.argv[1], force=True)
table = np.zeros((600, 600))
row, columns = table[1], np.asfortranarray(table + 5)


def work(link):
    before = table[1, 0]
    row[0] += 10
    link.send(None), link.recv()
    print(before, table[1, 0], table[-1, -1], columns.flags.f_contiguous, flush=True)
    in_worker(lambda: print(row[0], flush=True))


started = []
for change in (0, 0, 1):
    table[1, 0] = table[-1, -1] = change
    near, far = mp.Pipe()
    started.append((near, mp.Process(target=work, args=(far,))))
    started[-1][1].start(), near.recv()
for near, worker in started:
    near.send(None), worker.join()
print(table[1, 0])
