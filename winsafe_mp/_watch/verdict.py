"""Wait, died or EOF? A pure function of what each process has said about its threads.

An end is one side of a pipe, or a lock. It is named by its token, a serial number.
"""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import NamedTuple

from .activity import Activity


class Verdict(enum.Enum):
    WAIT = enum.auto()
    DIED = enum.auto()
    EOF = enum.auto()
    UNREAD = enum.auto()  # All that keeps a worker from its exit is the items that it has queued.


class Situation(NamedTuple):
    """One blocked call, and all that could end it.

    Attributes:
        awaited: The ends through which it can be woken.
        here: The other threads of its own process.
        children: The living children.
        unseen: The ends that a process may hold which we cannot ask.
        failed: A worker on which the call depends has failed.
        still_held: A living worker was given one of those ends, and has not closed it.
        timed: The call has a timeout.
        needs_failure: It waits on a stock queue or lock, where only a failure may end the wait.
        daemon: It is a daemon thread's, so the program can end without it.
    """

    awaited: frozenset[int]
    here: Activity = Activity()
    children: tuple[Activity, ...] = ()
    unseen: frozenset[int] = frozenset()
    failed: bool = False
    still_held: bool = False
    timed: bool = False
    needs_failure: bool = False
    daemon: bool = False


def can_wake(process: Activity, usable: frozenset[int]) -> bool:
    return not process.awaited.isdisjoint(usable)


def usable_ends(processes: Sequence[Activity], unseen: frozenset[int]) -> frozenset[int]:
    """Return the ends that some thread may yet use: one that runs, or one that such a thread can wake."""
    usable = unseen.union(*(each.passed_on for each in processes))
    while True:
        more = usable.union(*(each.holds for each in processes if each.running or can_wake(each, usable)))
        if more == usable:
            return usable
        usable = more


def judge(situation: Situation) -> Verdict:
    here = situation.here
    usable = usable_ends((here, *situation.children), situation.unseen)
    # Any running thread here is a reason to wait, even without the pipe: it may save, and end the program.
    if here.running or can_wake(here, usable) or not situation.awaited.isdisjoint(usable):
        return Verdict.WAIT
    # Whoever still has the other end is blocked too. A call that times out may be what wakes them.
    still_held = situation.still_held or bool(here.awaited)
    if (situation.timed and still_held) or (situation.needs_failure and situation.daemon):
        return Verdict.WAIT
    if situation.failed:
        return Verdict.DIED
    healthy = still_held or situation.timed or situation.needs_failure or situation.daemon
    return Verdict.WAIT if healthy else Verdict.EOF


def judge_join(worker: Activity, *, failed: bool, others_run: bool, exiting: bool, crashed: bool) -> Verdict:
    """Judge a `join()` of a worker that nothing can wake.

    Args:
        failed: A worker on which it depends has failed.
        others_run: A thread runs in this process, or in a worker that is as stuck.
        exiting: This process is at its exit.
        crashed: It got there by an uncaught error.
    """
    if not worker.waits:
        return Verdict.UNREAD if worker.feeding else Verdict.WAIT
    # A thread that runs may be doing the program's work, and end it in its own way.
    if failed:
        return Verdict.WAIT if others_run else Verdict.DIED
    return Verdict.EOF if exiting and (crashed or not others_run) else Verdict.WAIT
