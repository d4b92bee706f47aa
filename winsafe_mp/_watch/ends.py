"""Who holds which end of a pipe or queue, or a lock."""

from __future__ import annotations

import enum
import itertools
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from .._base import forks
from .._base.this_process import this_process
from .._crash.children import living, remembered
from .._crash.report import Notice

if TYPE_CHECKING:
    from .._crash.record import Worker

TICK = 0.1  # Seconds between looks at the workers. A pipe that closes properly ends a wait at once.
CHILD_TICK = 0.2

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
        queue: Returns the stock queue whose read end it is, if that is still there.
    """

    def __init__(
        self, owner: Any, channel: Channel, *, needs_failure: bool, inherited: int | None = None
    ) -> None:
        self.token = next(_tokens)
        self.channel, self.needs_failure, self.inherited = channel, needs_failure, inherited
        self.far = self
        self.holders: list[Worker] = []
        self.escaped = False
        self.queue: Callable[[], Any] = lambda: None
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

    def escape(self) -> None:
        """Note that it has gone to a process that cannot be watched."""
        self.tell_parent(Notice.PASSED)
        self.escaped = True

    def tell_parent(self, notice: Notice) -> None:
        if self.inherited is not None and this_process.recorder:
            this_process.recorder.say(notice, number=self.inherited)

    def possible_holders(self) -> list[Worker]:
        """Return the holders, and every fork that got a copy along with all else."""
        forks = [each for each in (*living(), *remembered()) if each.forked_at > self.token]
        return list(dict.fromkeys([*self.holders, *forks]))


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
