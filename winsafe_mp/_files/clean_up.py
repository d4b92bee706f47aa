"""Deletions that depend on earlier ones.

A clean-up that skips files in use must not delete one that was written to during an earlier wait. A folder
stays while a deleted file in it is still open, or while one whose deletion was skipped is there.
"""

from __future__ import annotations

import os
import sys
import time
from typing import NamedTuple

from .._base.stack import callers
from .classify import DELETE_PENDING, NOT_EMPTY, SHARING, Cause, Diagnosis, diagnose
from .holds import bypassed
from .known import clean_ups, deleted, still_held

if sys.platform == "win32":
    from .._win32 import win_files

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
    if not bypassed() and (clean_up := clean_ups.get(_callers())) and path not in clean_up.refused:
        try:
            written = os.lstat(path).st_mtime
        except (OSError, ValueError):  # The deletion will say what is wrong.
            return
        if any(began < written <= ended for began, ended in clean_up.waits):
            clean_up.refused.add(path)
            raise PermissionError(0, "The file was in use by another process", path, 32)


def _callers() -> object:
    return frozenset(frame.f_code for frame in callers(skipping=["winsafe_mp"]))


def diagnose_folder(error: OSError) -> Diagnosis:
    """Judge an error of `os.rmdir`. Programs call it on any folder, to remove it if it is empty."""
    diagnosis = diagnose(error)
    if diagnosis.code == NOT_EMPTY and diagnosis.path and all(map(_is_going, _entries(diagnosis.path))):
        return diagnosis._replace(cause=Cause.HELD, unlinking=False)
    return diagnosis


def has_only_skipped_files(folder: str) -> bool:
    """Is all that is left in `folder` droppable and held? Then the folder's deletion is skipped too."""
    if answer := bool(still_held and (entries := _entries(folder)) and still_held.issuperset(entries)):
        still_held.add(os.path.abspath(folder))
    return answer


def _entries(folder: str) -> list[str]:
    try:
        return [os.path.abspath(os.path.join(folder, name)) for name in os.listdir(folder)]
    except OSError:  # The deletion says what is wrong.
        return []


def _is_going(path: str) -> bool:
    """Has the file been deleted, so that it goes when the last program closes it?"""
    if sys.platform == "win32":
        code = win_files.probe(path, win_files.GENERIC_READ, share=0)
        if code == SHARING:  # Wine does not say that a deletion is pending.
            return any(os.path.abspath(os.fsdecode(each)) == path for each in list(deleted))
        return code == DELETE_PENDING or not os.path.lexists(path)
    else:
        return False
