"""The test copies this into a package, as its `__main__.py`."""

import multiprocessing as mp

import numpy as np

from . import settings


def main():
    from .settings import RATE

    done.value += 1
    return RATE, np.random.rand(), np.geterr()["divide"]


context = mp.get_context("spawn")
settings.RATE, done = 2, context.Value("i")
np.random.seed(2), np.seterr(divide="raise")
with context.Pool(1, settings.set_up) as pool:
    print(*pool.apply(main), done.value)
