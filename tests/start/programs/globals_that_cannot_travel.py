import multiprocessing as mp
import threading
import warnings

import numpy as np


class Big(bytearray):
    def __reduce_ex__(self, protocol):
        raise KeyboardInterrupt("no worker code names this")


class Fragile(int):
    def __reduce__(self):
        return int, ("cannot be loaded",)


state, unnamed, fragile = {"agents": [threading.Lock()]}, Big(2_000_000), Fragile()
state["agents"][0].acquire()
table, buffer = bytes(60_000_000), np.zeros(60_000_000, np.uint8)


def use_state():
    return state["agents"][0].locked()


def use_fragile():
    return fragile + 1


def use_table():
    return len(table)


def only_in_the_parent():
    return len(buffer)


only_in_the_parent()
with warnings.catch_warnings(record=True) as seen:
    warnings.simplefilter("always")
    pool = mp.get_context("spawn").Pool(2)
print(*(each.message for each in seen), pool.apply(use_table), sep="\n")
for task in use_state, use_fragile:
    pool.apply_async(task, error_callback=print).wait()
pool.terminate()
