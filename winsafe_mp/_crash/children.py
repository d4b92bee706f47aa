"""The workers of this process: those that live, and those that have ended and still matter."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from .._base import forks
from .report import Notice

if TYPE_CHECKING:
    from .record import Worker


_MOST_REMEMBERED = 64


_living: dict[Worker, None] = {}


_remembered: dict[Worker, None] = {}


def add(worker: Worker) -> None:
    _living[worker] = None


def living() -> list[Worker]:
    return list(_living)


def is_starting(pid: int) -> bool:
    """Is this a child that has not yet begun to run its target?"""
    found = [each for each in living() if each.pid == pid]
    for worker in found:
        worker.report.refresh()
    return any(not each.said(Notice.RUNNING) for each in found)


def note_signal(pid: int, number: int) -> bool:
    """Note that the program sends this signal to `pid`. Return whether that is a worker of this process."""
    if worker := next((each for each in living() if each.pid == pid), None):
        worker.signals[number] = time.monotonic()
    return worker is not None


def remembered() -> list[Worker]:
    """Return the ended workers that still matter: those that failed, or left forks behind."""
    return list(_remembered)


def note_end(worker: Worker) -> None:
    _remembered[worker] = None
    _living.pop(worker, None)
    # Check just one older worker each time, so that this costs the same however many have ended.
    for each in (worker, remembered()[0]):
        is_surplus = each is not worker and len(_remembered) > _MOST_REMEMBERED
        if not each.still_matters() or (is_surplus and not each.left_forks()):
            _remembered.pop(each, None)
        elif is_surplus:
            _remembered[each] = _remembered.pop(each, None)


def _forget_after_fork() -> None:
    for worker in (*_living, *_remembered):
        worker.report.close_after_fork()
    _living.clear()
    _remembered.clear()


forks.at_fork(forks.ForkStage.TABLES, in_child=_forget_after_fork)
