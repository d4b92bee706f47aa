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
    supervisor = started(supervise)  # First, since a start collects the workers that have ended.
    learner = started(fail, "os._exit", name="learner")
    supervisor.join()
    # Its exit status must still be there for the program.
    print(learner.exitcode if os.name == "nt" else os.waitstatus_to_exitcode(os.waitpid(learner.pid, 0)[1]))


def idle(link, leads=True):
    if hasattr(os, "setsid"):
        os.setsid() if leads else os.setpgid(0, multiprocessing.parent_process().pid)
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
    if hasattr(os, "killpg"):
        os.setpgid(0, 0)
        near, far = context.Pipe()
        worker = started(idle, far, False)
        near.recv()
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)
        os.killpg(os.getpgrp(), signal.SIGUSR1)
        worker.join()


def exit_code():
    started(sys.exit, 3).join()


if __name__ == "__main__":
    context = multiprocessing.get_context(sys.argv[1])
    globals()[sys.argv[2]]()
