import multiprocessing as mp
import os
import sys

import numpy as np
import settings

from tests.state.programs.workers import in_worker

os.environ["PYTHONWARNINGS"] = "ignore:resource_tracker"  # The Manager may end as it frees one of its locks.
mp.set_start_method(sys.argv[1], force=True)
settings.rate, records = 5, np.zeros(2, [("x", int)]).view(np.recarray)
with mp.Manager() as manager:
    with manager.Pool(1) as pool:
        print(pool.apply(eval, ("__import__('settings').rate",)))
    del pool  # Free its locks now: a Manager that takes over a second to exit is killed, and they would leak.
in_worker(lambda: print(records[1].x, isinstance(records, np.recarray)))
