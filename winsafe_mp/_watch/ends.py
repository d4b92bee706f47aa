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
from .._crash.report import Notice

if TYPE_CHECKING:
    from .._crash.record import Worker

TICK = 0.1  # Seconds between a blocked call's checks of the workers. A real EOF ends a wait at once.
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
    """One end of a pipe, or a lock. `far` is the pipe's other end, and for a lock the lock itself.

    Attributes:
        needs_failure: Only a worker's failure may end a wait on it, and never a daemon thread's wait. That
            is so for stock queues and locks, on which programs wait for workers that do not exist yet.
        inherited: Its `token` (serial number) in the parent, if this process was started with it.
        holders: The children that were given it.
        is_unwatched: It is also held by a process that we cannot watch.
        queue: Returns the stock queue whose read end it is, if that is still there.
    """

    def __init__(
        self, owner: Any, channel: Channel, *, needs_failure: bool, inherited: int | None = None
    ) -> None:
        self.token = next(_tokens)
        self.channel, self.needs_failure, self.inherited = channel, needs_failure, inherited
        self.far = self
        self.holders: list[Worker] = []
        self.is_unwatched = False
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
        """The id of the object through which code uses it. For a lock, that is the inner `_semlock`."""
        owner = self._owner()
        return id(getattr(owner, "_semlock", owner))

    @property
    def tick(self) -> float:
        return TICK if self.inherited is None else CHILD_TICK

    def mark_unwatched(self) -> None:
        """Note that it has gone to a process that cannot be watched."""
        self.tell_parent(Notice.PASSED)
        self.is_unwatched = True

    def tell_parent(self, notice: Notice) -> None:
        if self.inherited is not None and this_process.recorder:
            this_process.recorder.say(notice, number=self.inherited)

    def possible_holders(self) -> list[Worker]:
        """Return the workers that were given this end, and those forked since, which have a copy."""
        from .._crash.children import living, remembered

        forks = [each for each in (*living(), *remembered()) if each.forked_at > self.token]
        return list(dict.fromkeys([*self.holders, *forks]))


def open_ends() -> list[End]:
    ends = (reference() for reference in by_token.valuerefs())
    return [end for end in ends if end is not None and end.owner is not None]


@contextmanager
def followed_fork() -> Iterator[int]:
    """Mark the fork in this block as the start of a watched worker. Yield its `Worker.forked_at`."""
    _thread.followed = True
    try:
        yield next(_tokens)
    finally:
        _thread.followed = False


def _before_fork() -> None:
    if not getattr(_thread, "followed", False):
        for end in open_ends():
            end.is_unwatched = True


def _after_fork_in_child() -> None:
    _thread.followed = False
    for end in list(by_token.values()):
        end.holders, end.inherited, end.is_unwatched = [], end.token, False


forks.at_fork(forks.ForkStage.TABLES, before=_before_fork, in_child=_after_fork_in_child)
