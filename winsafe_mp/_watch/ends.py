"""Who holds which end of a pipe or queue, or a lock."""

from __future__ import annotations

import enum
import itertools
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .._base import forks
from .._crash import exit_codes, recorder
from .._crash.record import Worker, living, remembered
from .._crash.report import Ending, News

TICK = 0.1  # Seconds between looks at the workers. A pipe that closes properly ends a wait at once.
CHILD_TICK = 0.2
_MOST_FAILED = 4  # Of the failed holders of one end. Only one is ever named.

_tokens = itertools.count(1)
by_token: weakref.WeakValueDictionary[int, End] = weakref.WeakValueDictionary()
_thread = threading.local()


class Channel(enum.Enum):
    """What an end belongs to. The value is how messages speak of it."""

    PIPE = "a pipe"
    QUEUE = "a queue"
    LOCK = "a lock, event or barrier"


class End:
    """One end of a pipe, or a lock, which is its own far end.

    Attributes:
        needs_failure: Only a worker's failure may end a wait on it, and never a daemon thread's wait. That
            is so for stock queues and locks, on which programs wait for workers that do not exist yet.
        inherited: Its token in the parent, if this process was started with it.
        holders: The children that were given it.
        escaped: It is also held by a process that we cannot watch.
    """

    def __init__(
        self, owner: Any, channel: Channel, *, needs_failure: bool, inherited: int | None = None
    ) -> None:
        self.token = next(_tokens)
        self.channel, self.needs_failure, self.inherited = channel, needs_failure, inherited
        self.far = self
        self.holders: list[Worker] = []
        self.escaped = False
        self._owner = weakref.ref(owner)  # A cycle would keep a pipe open after its last use.
        by_token[self.token] = self
        vars(owner)["_winsafe_end"] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # Plain `pickle` accepts a Connection, and must go on doing so.

    @property
    def owner(self) -> Any:
        """The connection or lock, while it is open in this process."""
        owner = self._owner()
        return None if owner is None or vars(owner).get("_handle", 0) is None else owner

    @property
    def key(self) -> int:
        """The id of the object that code must reach to use it. A lock's `release` leads only to its core."""
        owner = self._owner()
        return id(getattr(owner, "_semlock", owner))

    @property
    def tick(self) -> float:
        return TICK if self.inherited is None else CHILD_TICK

    def hand_to(self, worker: Worker | None) -> None:
        """Note a new holder, or with None that the end has gone somewhere unknown."""
        if worker is None or not worker.forked_at:
            self.tell_parent(News.PASSED)
        if worker is None:
            self.escaped = True
            return
        # Holders that have ended are dropped. On a queue or lock, a failed one stays until it is raised.
        shared = self.channel is not Channel.PIPE
        self.escaped |= any(each.said(News.PASSED, self.token) for each in self.holders)
        failed = [each for each in self.holders if shared and each.failed and not each.raised]
        alive = [each for each in self.holders if each.exitcode is None]
        self.holders = list(dict.fromkeys([*failed[-_MOST_FAILED:], *alive, worker]))

    def tell_parent(self, news: News) -> None:
        if self.inherited is not None and recorder.current:
            recorder.current.say(news, number=self.inherited)

    def possible_holders(self) -> list[Worker]:
        """Return the holders, and every fork that got a copy along with all else."""
        forks = [each for each in (*living(), *remembered()) if each.forked_at > self.token]
        return list(dict.fromkeys([*self.holders, *forks]))

    def unseen(self) -> bool:
        """May a process hold it that this one cannot ask?"""
        if self.escaped or self.inherited is not None:
            return True
        return any(
            each.said(News.PASSED, self.token) or each.left_forks() for each in self.possible_holders()
        )

    def culprit(self) -> Worker | None:
        """Return the holder whose failure best explains that this end is silent."""
        failed = [each for each in self.holders if each.failed]
        return min(
            failed,
            key=lambda each: (each.ending is Ending.RELEASED, each.said(News.CLOSED, self.token)),
            default=None,
        )

    def clean_end(self) -> str:
        """Say why this end is silent, although none of its holders has failed."""
        if not self.holders:
            return "No other process has the other end."
        worker = self.holders[-1]
        if worker.exitcode is None:
            return f"{worker.label()} closed its end of the pipe."
        how = "was stopped by terminate() or kill()" if worker.stopped else "ended normally"
        code = exit_codes.describe(worker.exitcode)
        return f"{worker.label()} {how}, with {code}, and will send nothing more."


def open_ends() -> list[End]:
    ends = (reference() for reference in by_token.valuerefs())
    return [end for end in ends if end is not None and end.owner is not None]


@contextmanager
def followed_fork() -> Iterator[int]:
    """Mark the fork in this block as one that gets a record. Yield that record's `forked_at`."""
    _thread.followed = True
    try:
        yield next(_tokens)
    finally:
        _thread.followed = False


def _before_fork() -> None:
    if not getattr(_thread, "followed", False):
        for end in open_ends():
            end.escaped = True


def _after_fork_in_child() -> None:
    _thread.followed = False
    for end in list(by_token.values()):
        end.holders, end.inherited, end.escaped = [], end.token, False


forks.at_fork(forks.ForkStage.TABLES, before=_before_fork, in_child=_after_fork_in_child)
