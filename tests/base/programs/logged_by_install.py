"""Ask for the log and the cap of threads, and end as told: logged_by_install.py fail|pass."""

import multiprocessing
import os
import sys

import winsafe_mp

winsafe_mp.install(log="run.log", worker_threads=3, allow_sleep=False)


def work():
    print(os.environ["OPENBLAS_NUM_THREADS"])


if __name__ == "__main__":
    worker = multiprocessing.get_context("spawn").Process(target=work)
    worker.start()
    worker.join()
    if sys.argv[1] == "fail":
        raise KeyError("for the morning after")
