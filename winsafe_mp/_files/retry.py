"""The one loop that waits for a held file, and what happens when its time is up."""

from __future__ import annotations

import fnmatch
import os
import random
import stat
import sys
import time
from collections.abc import Callable
from typing import NoReturn, TypeVar

from .._base import log, values
from .._base.errors import FileBusyError, FileBusyWarning
from .._base.settings import settings
from .._base.stack import raise_in_place
from .._base.threads import active_threads
from . import own_holds
from .classify import SHARING, Cause, Diagnosis, Judge, diagnose
from .holders import busy_error, find_holders, waiting_line
from .known import still_held
from .names import plain

if sys.platform == "win32":
    from .._win32 import win_files

T = TypeVar("T")

DROP_AFTER = 0.5  # Seconds that droppable data waits, the first time.
_UNSURE_FOR = 2.0
_TELL_AFTER = 2.0
_FIRST_LOOK = 3  # The try at which to search our own handles. That is slow, and most holds end sooner.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.001, 0.1

_jitter = random.SystemRandom()  # The global generator belongs to the experiment and its seed.


class StillHeld(Exception):
    """The time is up. Callers turn this into a `FileBusyError` or a dropped write."""

    def __init__(self, error: OSError, diagnosis: Diagnosis, waited: float) -> None:
        super().__init__(error, diagnosis, waited)
        self.error, self.diagnosis, self.waited = error, diagnosis, waited

    def as_error(self, path: str | None = None) -> FileBusyError:
        return busy_error(path or self.diagnosis.path, self.diagnosis, self.waited)

    def give_up(self, path: str | None = None) -> NoReturn:
        raise_in_place(self.as_error(path), self.__context__)


def resolve(timeout: float | None) -> float:
    return settings.file_timeout if timeout is None else values.seconds(timeout, "timeout")


def is_droppable(path: str) -> bool:
    """Match the patterns given to `install()` against the name, or the path's end if they have a slash."""
    if not settings.droppable:
        return False
    whole = os.path.abspath(plain(path)).replace("\\", "/").lower()
    for pattern in settings.droppable:
        pattern = pattern.replace("\\", "/").lower()
        if "/" not in pattern:
            if fnmatch.fnmatchcase(whole.rpartition("/")[2], pattern):
                return True
        elif fnmatch.fnmatchcase(whole, pattern) or fnmatch.fnmatchcase(whole, f"*/{pattern}"):
            return True
    return False


def keep_trying(action: Callable[[], T], error: OSError, timeout: float, judge: Judge = diagnose) -> T:
    """Repeat `action`, which has just raised `error`, until it works.

    Raises a permanent error as it is, and that of a deletion whose file is written to meanwhile. Raises
    `StillHeld` after `timeout` seconds, or once it is clear that this process is the holder for good.
    """
    diagnosis = judge(error)
    started = last_held = time.perf_counter()
    pause, tries, told, may_be_ours = _FIRST_PAUSE, 1, False, True
    versions: dict[str, object] = {}
    while True:
        now = time.perf_counter()
        waited = now - started
        if isinstance(error, FileBusyError) or diagnosis.cause is Cause.PERMANENT:
            raise error
        name, to_delete = plain(diagnosis.path or "a file"), diagnosis.deleting and diagnosis.path
        if to_delete and to_delete not in versions:
            versions[to_delete] = _version(to_delete)
        if diagnosis.cause is Cause.HELD:
            last_held = now
            if waited >= timeout:
                raise StillHeld(error, diagnosis, waited)
            # Give up early on a file that this process holds, but only if no other thread could close it.
            if may_be_ours and tries >= _FIRST_LOOK and not active_threads():
                if own_holds.is_open_here(diagnosis):
                    raise StillHeld(error, diagnosis, waited)
                may_be_ours = False
            if waited > _TELL_AFTER and not told:
                told = True
                log.tell(waiting_line(diagnosis, timeout - waited))
        elif waited >= timeout or now - last_held > _UNSURE_FOR:
            raise error
        note = f"{name} is busy (Windows error {diagnosis.code}); retrying after try {tries}"
        (log.info if tries == 1 else log.debug)(note)
        time.sleep(min(pause * _jitter.uniform(0.5, 1.5), timeout - waited))
        pause, tries = min(pause * 2, _LONGEST_PAUSE), tries + 1
        if to_delete:
            is_held = _is_held(to_delete)  # Probe first, or a write could end between the two checks.
            if _version(to_delete) not in (versions[to_delete], None):
                log.info(f"{name} is not deleted, because it was written to during the wait")
                raise error
            if is_held:
                continue
        try:
            result = action()
        except OSError as again:
            error, diagnosis = again, judge(again)
        else:
            log.info(f"{name} was free after {tries} tries, {time.perf_counter() - started:.3f} s")
            return result


def _version(path: str) -> object:
    """Return what changes when the file is written to, or None if there is no such file."""
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return None if stat.S_ISDIR(status.st_mode) else (status.st_size, status.st_mtime_ns)


def _is_held(path: str) -> bool:
    return sys.platform == "win32" and win_files.probe(path, win_files.DELETE) == SHARING


def with_retries(
    action: Callable[[], T], timeout: float, judge: Judge = diagnose, about: str | None = None
) -> T:
    """Run `action`, waiting out holds. Raises `FileBusyError` when the time is up."""
    try:
        return action()
    except OSError as error:
        first = error
    try:
        return keep_trying(action, first, timeout, judge)
    except StillHeld as held:
        held.give_up(about)


def try_or_drop(
    action: Callable[[], T],
    error: OSError,
    path: str,
    timeout: float | None,
    dropped: Callable[[], T],
    judge: Judge = diagnose,
) -> T:
    """Like `keep_trying`, for droppable data: when the time is up, warn once and return `dropped()`."""
    if timeout is None:
        timeout = min(DROP_AFTER, settings.file_timeout)
    key = os.path.abspath(path)
    try:
        result = keep_trying(action, error, 0 if key in still_held else timeout, judge)
    except StillHeld as held:
        known, diagnosis = key in still_held, held.diagnosis
    else:
        still_held.discard(key)
        return result
    still_held.add(key)
    is_deletion = diagnosis.deleting or os.path.isdir(key)
    (log.debug if known else log.info)(
        f"dropped {'the deletion of' if is_deletion else 'a write to'} {plain(key)}, which is busy"
    )
    if log.is_first_time(("dropped", key, is_deletion)):
        who = ", ".join(find_holders(key, own_holds.is_open_here(diagnosis))) or "another program"
        outcome = (
            "its deletion is skipped. The run goes on. Delete it yourself once that program has closed it."
            if is_deletion
            else "writes to it are dropped until it is free. "
            "The run goes on. Close that program to see the file change again."
        )
        log.warn(f"{plain(key)} is held by {who}, so {outcome}", FileBusyWarning)
    return dropped()
