"""Wait for a process that is not our child."""

import contextlib
import time

import psutil


def has_ended(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        while psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.05)
    return True
