"""Only the worker calls `install()`. The argument is the start method."""

import multiprocessing
import sys

import winsafe_mp


def work():
    winsafe_mp.install(log="run.log")


if __name__ == "__main__":
    worker = multiprocessing.get_context(sys.argv[1]).Process(target=work)
    worker.start()
    worker.join()
    sys.exit(worker.exitcode)
