"""It changes and defines globals under its guard: guarded.py METHOD."""

import multiprocessing as mp
import sys
import textwrap
import threading

textwrap.SET_UP, CONFIG, lock = "set up", {"gamma": 1}, threading.Lock()


class Env:
    bonus = 0

    def step(self):
        return CONFIG["gamma"], self.bonus, textwrap.SET_UP


def step():
    with lock:
        return Env().step()


def normalise():
    return MEAN


if __name__ == "__main__":
    CONFIG["gamma"], Env.bonus, MEAN = 0.5, 2, 128

    def late():
        return MEAN

    context = mp.get_context(sys.argv[1])
    with context.Pool(1) as pool:
        print(pool.apply(step))
        pool.apply_async(normalise, callback=print, error_callback=print).wait()
        print(pool.apply(late))
