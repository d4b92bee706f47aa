import logging
import multiprocessing as mp
import random

import numpy as np

log, rng, other = logging.getLogger("a"), np.random.default_rng(), random.Random()
table, seen = None, 0


def set_up():
    global table
    table = [1]


def work():
    log.debug("%s %s", rng.random(), other.random())
    return table


if __name__ == "__main__":
    table, seen = [2], 1
    with mp.get_context("spawn").Pool(1, set_up) as pool:
        print(pool.apply(work))
