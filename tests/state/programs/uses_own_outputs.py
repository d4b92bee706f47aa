import logging
import multiprocessing as mp
import os
import sys

import outputs

from tests.state.programs.workers import in_worker

mp.set_start_method(sys.argv[1], force=True)


def work():
    logging.info("worker")
    print("worker", file=outputs.results)
    outputs.table[1] = outputs.table[0] + 1


if __name__ == "__main__":
    logging.info("parent")
    print("parent", file=outputs.results)
    outputs.table[0] = 4
    open("last.txt", "w").close()
    in_worker(work)
    print(*(open(f"run/{name}.txt").read().split() for name in ("log", "results")), outputs.table)  # noqa: SIM115
    print(sorted(name for name in os.listdir() if name.endswith(".txt")))
