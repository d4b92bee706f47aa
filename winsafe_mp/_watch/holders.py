"""In the parent: which workers have a pipe end or a lock, and whether any other process may."""

from __future__ import annotations

from .._crash.record import Worker
from .._crash.report import Ending, Notice
from .ends import Channel, End

_MOST_FAILED = 4  # Failed workers remembered for one pipe end or lock. An error names only one.


def hand_to(end: End, worker: Worker) -> None:
    if not worker.forked_at:
        end.tell_parent(Notice.PASSED)
    # Holders that have ended are dropped. On a queue or lock, a failed one stays until it is raised.
    shared = end.channel is not Channel.PIPE
    end.is_unwatched |= any(each.said(Notice.PASSED, end.token) for each in end.holders)
    failed = [each for each in end.holders if shared and each.failed and not each.raised]
    alive = [each for each in end.holders if each.exitcode is None]
    end.holders = list(dict.fromkeys([*failed[-_MOST_FAILED:], *alive, worker]))


def is_out_of_sight(end: End) -> bool:
    """May a process that this one cannot ask, such as its parent or a grandchild, have `end`?"""
    if end.is_unwatched or end.inherited is not None:
        return True
    return any(each.said(Notice.PASSED, end.token) or each.left_forks() for each in end.possible_holders())


def culprit_of(end: End) -> Worker | None:
    """Of the failed workers that had `end`, return the one that best explains why nothing comes."""
    failed = [each for each in end.holders if each.failed]
    return min(
        failed,
        key=lambda each: (each.ending is Ending.RELEASED, each.said(Notice.CLOSED, end.token)),
        default=None,
    )
