"""Wait, died or EOF? A pure function of what each process has said about its threads.

Ends are named by their tokens.
"""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import NamedTuple

__all__ = ["Activity", "Snapshot", "Verdict", "can_wake", "judge", "usable_ends"]


class Verdict(enum.Enum):
    WAIT = enum.auto()
    DIED = enum.auto()
    EOF = enum.auto()


class Activity(NamedTuple):
    """The threads of one process. A thread is blocked if it is in one of our waits, with no timeout.

    Attributes:
        running: The ends that its other threads can reach.
        blocked: The ends that its blocked threads can reach.
        awaited: The ends through which its blocked threads can be woken.
        busy: It has a thread that is not blocked, whatever that can reach.
        stuck: Every thread that must end before the process can is blocked.
        waits: The serial numbers of those threads' waits.
        feeding: The serial numbers of the waits of its queues' feeder threads.
    """

    running: frozenset[int] = frozenset()
    blocked: frozenset[int] = frozenset()
    awaited: frozenset[int] = frozenset()
    busy: bool = False
    stuck: bool = False
    waits: frozenset[int] = frozenset()
    feeding: frozenset[int] = frozenset()


class Snapshot(NamedTuple):
    """One blocked call, and all that could end it.

    Attributes:
        awaited: The ends through which it can be woken.
        here: The other threads of its own process.
        children: The living children.
        unseen: The ends that a process may hold which we cannot ask.
        failed: A worker on which the call depends has failed.
        timed: The call has a timeout.
        patient: It waits on a stock queue or lock.
        daemon: It is a daemon thread's, so the program can end without it.
    """

    awaited: frozenset[int]
    here: Activity = Activity()
    children: tuple[Activity, ...] = ()
    unseen: frozenset[int] = frozenset()
    failed: bool = False
    timed: bool = False
    patient: bool = False
    daemon: bool = False


def can_wake(process: Activity, usable: frozenset[int]) -> bool:
    return not process.awaited.isdisjoint(usable)


def usable_ends(processes: Sequence[Activity], unseen: frozenset[int]) -> frozenset[int]:
    """Return the ends that some thread may yet use: one that runs, or one that such a thread can wake."""
    usable = unseen.union(*(each.running for each in processes))
    while (more := usable.union(*(each.blocked for each in processes if can_wake(each, usable)))) != usable:
        usable = more
    return usable


def judge(snapshot: Snapshot) -> Verdict:
    processes = (snapshot.here, *snapshot.children)
    if not snapshot.awaited.isdisjoint(usable_ends(processes, snapshot.unseen)):
        return Verdict.WAIT
    # Those that still hold the far end are blocked themselves. This call may be what wakes them.
    still_held = any(not snapshot.awaited.isdisjoint(each.blocked) for each in processes)
    if (snapshot.timed and still_held) or (snapshot.patient and snapshot.daemon):
        return Verdict.WAIT
    if snapshot.failed:
        return Verdict.DIED
    # With no failure the program may be healthy: another thread may do its work, and then end it.
    healthy = still_held or snapshot.here.busy or snapshot.timed or snapshot.patient or snapshot.daemon
    return Verdict.WAIT if healthy else Verdict.EOF
