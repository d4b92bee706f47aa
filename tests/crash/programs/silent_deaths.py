"""Workers that end with no traceback: silent_deaths.py METHOD SCENE."""

import contextlib
import multiprocessing
import os
import signal
import sys
import threading
import time

import psutil
from faults import fail


def started(target, *args, name=None):
    process = context.Process(target=target, args=args, name=name)
    process.start()
    return process


def until_reported():
    while not os.path.exists("reported"):
        time.sleep(0.02)


def supervise():
    multiprocessing.Process(target=fail, args=("killed",), name="simulator").start()
    until_reported()


def unnoticed():
    learner = started(fail, "os._exit", name="learner")
    started(supervise).join()
    # Its exit status must still be there for the program.
    print(learner.exitcode if os.name == "nt" else os.waitstatus_to_exitcode(os.waitpid(learner.pid, 0)[1]))


def idle(link):
    if hasattr(os, "setsid"):
        os.setsid()
    link.send(None)
    threading.Event().wait()


def on_purpose():
    ways = [
        lambda pid: os.kill(pid, signal.SIGTERM),
        lambda pid: psutil.Process(pid).kill(),
        lambda pid: started(os.kill, pid, 9).join(),
        *([lambda pid: os.killpg(pid, 9)] if hasattr(os, "killpg") else []),
    ]
    for end in ways:
        near, far = context.Pipe()
        worker = started(idle, far)
        far.close()
        near.recv()
        end(worker.pid)
        with contextlib.suppress(EOFError):
            near.recv()
        worker.join()


def exit_code():
    started(sys.exit, 3).join()


if __name__ == "__main__":
    context = multiprocessing.get_context(sys.argv[1])
    globals()[sys.argv[2]]()
