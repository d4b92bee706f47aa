"""End while a worker runs on, and get Ctrl-C as the exit joins it. The argument says how the log begins."""

import importlib
import multiprocessing
import signal
import sys
import time

import winsafe_mp

if sys.argv[1] == "install after multiprocessing":
    importlib.import_module("multiprocessing.util")  # As torch and Gymnasium do.
if sys.argv[1] != "run":
    winsafe_mp.install(log="run.log")


class Worker(multiprocessing.get_context("spawn").Process):
    def run(self):
        while multiprocessing.parent_process().is_alive():
            time.sleep(0.01)

    def join(self):
        try:
            signal.raise_signal(signal.SIGINT)
        finally:
            self.kill()  # Python 3.12 would wait for its resource tracker, and that for this worker.


if __name__ == "__main__":
    Worker().start()
