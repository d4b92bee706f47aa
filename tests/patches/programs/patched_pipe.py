"""A worker sends and then fails, beside another patcher: patched_pipe.py PATCHER."""

import multiprocessing
import multiprocessing.connection
import sys

import winsafe_mp


def work(link):
    link.send("sent")
    raise KeyError("planted")


if __name__ == "__main__":
    from patchers import PATCHERS

    PATCHERS[sys.argv[1]]()
    winsafe_mp.install()
    context = multiprocessing.get_context("spawn")
    near, far = context.Pipe()
    context.Process(target=work, args=(far,)).start()
    multiprocessing.connection.wait([near])
    print(near.recv())
    near.recv()
