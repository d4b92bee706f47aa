"""Keep a clean-up that skips files in use from deleting one that was written to during an earlier wait."""

from __future__ import annotations

import os
import time
from typing import NamedTuple

from .._base.stack import callers
from .holds import clean_ups

_GOES_ON_FOR = 1.0  # Seconds. A deletion that comes later is no part of the same clean-up.


class _CleanUp(NamedTuple):
    waits: list[tuple[float, float]]  # When each began and ended.
    refused: set[str]  # Each file is refused only once, so that a caller who tries again gets it.


def note_wait(began: float, path: str) -> None:
    """Note that the deletion of `path` has waited since `began`, and has failed."""
    clean_up = clean_ups.setdefault(_callers(), _CleanUp([], set()))
    clean_up.waits.append((began, time.time()))
    clean_up.refused.add(path)


def refuse_if_written(path: str) -> None:
    """Raise what the stock deletion would have, if `path` was written to while this clean-up waited."""
    for key, each in list(clean_ups.items()):
        if time.time() > each.waits[-1][1] + _GOES_ON_FOR:
            clean_ups.pop(key, None)
    if (clean_up := clean_ups.get(_callers())) and path not in clean_up.refused:
        try:
            written = os.lstat(path).st_mtime
        except (OSError, ValueError):  # The deletion will say what is wrong.
            return
        if any(began < written <= ended for began, ended in clean_up.waits):
            clean_up.refused.add(path)
            raise PermissionError(0, "The file was in use by another process", path, 32)


def _callers() -> object:
    return frozenset(frame.f_code for frame in callers(skipping=["winsafe_mp"]))
