"""The test copies this into a package, and runs it by that name and by pytest."""

import multiprocessing as mp

LEVEL = 1


def level():
    return LEVEL


def test_it():
    global LEVEL
    LEVEL = 2
    with mp.get_context("spawn").Pool(1) as pool:
        assert pool.apply(level) == 1
