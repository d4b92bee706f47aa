"""Temporary names that say who owns them, and the sweep that removes those of dead writers.

A name is `.wsmp-MACHINE-PID-SERIAL` plus a suffix. MACHINE keeps the sweep away from writers on
other computers that share or sync the folder, whose process ids mean nothing here.
"""

from __future__ import annotations

import itertools
import os
import re
import shutil
import socket
import sys
import time
import zlib

from .. import _log
from .retry import bypass

__all__ = ["discard", "new_name", "sweep"]

_OURS = re.compile(r"\.wsmp-([0-9a-f]{8})-(\d{1,9})-[0-9a-f]+(\..*)?")
_SWEEP_SHARE = 0.01  # Of the time, so that a folder of a million frames does not slow each write.
_LONGEST_GAP = 60.0


def _machine() -> str:
    containers = "/proc/self/ns/pid"
    space = os.readlink(containers) if os.path.islink(containers) else ""
    return f"{zlib.crc32(os.fsencode(socket.gethostname() + space + sys.platform)):08x}"


_MACHINE = _machine()
# A random start: a deleted name can linger on Windows, and process ids are reused.
_serials = itertools.count(int.from_bytes(os.urandom(3), "big"))
_next_sweep: dict[str, float] = {}
_undeleted: set[str] = set()


def new_name(suffix: str) -> str:
    return f".wsmp-{_MACHINE}-{os.getpid()}-{next(_serials):x}{suffix}"


def discard(path: str) -> None:
    """Remove a temporary file or folder. If a scanner holds it, a later sweep does."""
    try:
        with bypass():
            if os.path.isdir(path):
                shutil.rmtree(path)
            else:
                os.unlink(path)
    except FileNotFoundError:
        _undeleted.discard(path)
    except OSError as error:
        _undeleted.add(path)
        _log.debug(f"left {path} for later: {error}")
    else:
        _undeleted.discard(path)


def sweep(folder: str) -> None:
    """Remove what dead writers left in `folder`, unless that was tried a moment ago."""
    started = time.perf_counter()
    if started < _next_sweep.get(folder, 0.0):
        return
    for path in list(_undeleted):
        discard(path)
    try:
        names = [name for name in os.listdir(folder) if name.startswith(".wsmp-")]
    except OSError as error:
        _log.debug(f"cannot look for leftovers in {folder}: {error}")  # The write reports what matters.
        return
    for name in names:
        owner = _OURS.fullmatch(name)
        if owner and owner[1] == _MACHINE and not _alive(int(owner[2])):
            _log.info(f"removing {name} from {folder}: its writer is dead")
            discard(os.path.join(folder, name))
    if len(_next_sweep) > 1000:
        _next_sweep.clear()
    _next_sweep[folder] = started + min((time.perf_counter() - started) / _SWEEP_SHARE, _LONGEST_GAP)


def _alive(pid: int) -> bool:
    if sys.platform == "win32":
        from .. import _win32

        return _win32.process_exists(pid)
    else:
        try:
            os.kill(pid, 0)
        except OSError as error:
            return not isinstance(error, ProcessLookupError)
        return True
