import logging
import multiprocessing as mp
import sys

import multiprocess

import winsafe_mp

logging.basicConfig(level=logging.INFO, stream=sys.stdout, format="%(message)s")
import sets_fork  # noqa: E402, F401

LEVEL = 1


def level():
    return LEVEL


if __name__ == "__main__":
    LEVEL = 2
    assert (mp.get_start_method(), mp.get_all_start_methods()) == ("spawn", ["spawn"])
    server = mp.get_context("forkserver")
    server.set_forkserver_preload(["json"])
    for context in mp, winsafe_mp.get_context("fork"), multiprocess.get_context("fork"), server:
        with context.Pool(1) as pool:
            print(pool.apply(level))
