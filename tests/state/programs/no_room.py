import multiprocessing as mp
import sys

import numpy as np

from tests.state.programs.workers import in_worker
from winsafe_mp._pickling import segments

mp.set_start_method(sys.argv[1], force=True)


def refuse(size):
    raise OSError("no room")


segments._create, table = refuse, np.ones(10**6)
in_worker(lambda: (table.fill(2), print(table.sum())))
