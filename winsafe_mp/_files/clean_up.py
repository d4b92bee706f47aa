"""A clean-up that skips files in use must not find the next ones free because it has waited for the first."""

from __future__ import annotations

import os
import threading
import time
from typing import NamedTuple

__all__ = ["note_wait", "refuse_if_written", "waits"]

_GOES_ON_FOR = 1.0  # Seconds. A deletion that comes later is no part of the same clean-up.


class _Wait(NamedTuple):
    began: float
    ended: float
    refused: set[str]  # Each file is refused only once, so that a caller who tries again gets it.


waits: dict[int, _Wait] = {}  # By thread: the time that its deletions have waited in vain.


def note_wait(began: float, path: str) -> None:
    last = waits.get(threading.get_ident(), _Wait(began, began, set()))
    waits[threading.get_ident()] = _Wait(last.began, time.time(), {*last.refused, path})


def refuse_if_written(path: str) -> None:
    """Raise what the stock deletion would have, if `path` was written to while this thread waited."""
    if wait := waits.get(threading.get_ident()):
        if time.time() > wait.ended + _GOES_ON_FOR:
            del waits[threading.get_ident()]
        elif path not in wait.refused and wait.began < _written_at(path) <= wait.ended:
            wait.refused.add(path)
            raise PermissionError(0, "The file was in use by another process", path, 32)


def _written_at(path: str) -> float:
    try:
        return os.lstat(path).st_mtime
    except (OSError, ValueError):  # The deletion will say what is wrong.
        return 0
