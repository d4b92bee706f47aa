"""Keep our descriptors apart from those of the program, which may close any number and use it again."""

from __future__ import annotations

import os
import sys

if sys.platform == "win32":
    import msvcrt


def move_high(low: int) -> int:
    """Give a descriptor of ours a high number, and return that.

    `faulthandler` cannot check a number before it writes. If the program closes all its descriptors,
    the files that it opens next get the low ones.
    """
    limit = 1024
    if sys.platform != "win32":
        limit = os.sysconf("SC_OPEN_MAX")
    top = limit if 0 < limit < 1024 else 1024
    free = next((number for number in range(top - 1, low, -1) if identity(number) is None), low)
    if free != low:
        os.dup2(low, free, inheritable=False)
        os.close(low)
    return free


def identity(descriptor: int) -> object:
    try:
        if sys.platform == "win32":
            return msvcrt.get_osfhandle(descriptor)
        else:
            status = os.fstat(descriptor)
            return status.st_dev, status.st_ino
    except OSError:
        return None
