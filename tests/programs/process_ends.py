"""Wait for what a process does, where no join and no message can tell."""

import contextlib
import time

import psutil


def has_ended(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        while psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.05)
    return True


def let_it_begin_its_wait(pid):
    """Return once a process is blocked, or has run on for a while.

    On Linux, a signal that comes just before a blocking call does not interrupt it, so its handler waits too.
    """
    if psutil.LINUX:
        process = psutil.Process(pid)
        before = process.cpu_times().user
        while process.status() == psutil.STATUS_RUNNING and process.cpu_times().user < before + 0.03:
            time.sleep(0.002)
