"""What the threads of this process are doing: which are blocked in a watched wait, and which are not."""

from __future__ import annotations

import itertools
import signal
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TypeVar

from .._base import forks
from .._base.threads import HANDLER, active_threads, own_handlers, pending_timers
from .ends import End
from .verdict import Activity

B = TypeVar("B", bound="Blocked")

FEEDER = "QueueFeederThread"

_serials = itertools.count(1)
blocked: dict[int, Blocked] = {}  # By thread: its wait, if that has no timeout.
_joining: dict[int, int | None] = {}  # By thread: the feeder whose end it waits for.


class Blocked:
    """A call that has waited in vain. If it waits `forever`, its thread is blocked in its `with` block."""

    def __init__(self, ends: Sequence[End], *, forever: bool) -> None:
        self.ends, self.forever, self.serial, self.ticks = ends, forever, next(_serials), 0
        self.released: BaseException | None = None  # What the parent has told it to raise.

    def __enter__(self: B) -> B:
        self._outer = blocked.pop(threading.get_ident(), None)  # A signal handler may wait inside a wait.
        if self.forever:
            blocked[threading.get_ident()] = self
        return self

    def __exit__(self, kind: object, error: object, frames: object) -> None:
        blocked.pop(threading.get_ident(), None)
        if self._outer:
            blocked[threading.get_ident()] = self._outer


class Retries:
    """Tells when every blocked call of this process has tried again since this was made.

    Until then a call proves nothing: its message may have come, and its thread not have had a core.
    """

    def __init__(self) -> None:
        me = threading.get_ident()
        self._then = {wait: wait.ticks for ident, wait in list(blocked.items()) if ident != me}

    def done(self) -> bool:
        return all(wait.ticks - self._then.get(wait, -2) >= 2 for wait in list(blocked.values()))


@contextmanager
def joining_feeder(feeder: threading.Thread) -> Iterator[None]:
    """In this block, the calling thread counts as blocked whenever `feeder` is."""
    _joining[threading.get_ident()] = feeder.ident
    try:
        yield
    finally:
        _joining.pop(threading.get_ident(), None)


def look(ends: Mapping[End, int], *, busy_helpers: bool = True) -> Activity:
    """Describe every thread but the caller's. `ends` gives the token to name each end by.

    A thread that waits on any other end counts as running.
    """
    active, threads = (
        active_threads(busy_helpers=busy_helpers),
        {each.ident or 0: each for each in threading.enumerate()},
    )
    waits = {
        ident: wait
        for ident, wait in list(blocked.items())
        if ident in active and all(end in ends for end in wait.ends)
    }
    asleep = {*waits, *(ident for ident, feeder in list(_joining.items()) if feeder in waits)}
    needed = {ident for ident, each in threads.items() if not each.daemon and ident != threading.get_ident()}
    main = threading.main_thread()
    if not main.is_alive() and any(not each.daemon for each in threads.values() if each is not main):
        asleep.add(main.ident or 0)  # It has finished the program, and waits for those threads to end.
    # Ctrl-C can end any wait, so its handler tells nothing.
    handlers = [
        f"{HANDLER}{getattr(each, 'name', each)}" for each in own_handlers() if each is not signal.SIGINT
    ]
    return Activity(
        holds=frozenset(token for end, token in ends.items() if end.owner is not None),
        running=(
            *(name for ident, name in active.items() if ident not in asleep),
            *pending_timers(),
            *handlers,
        ),
        awaited=frozenset(ends[end] for wait in waits.values() for end in wait.ends),
        stuck=asleep.issuperset(needed & active.keys()),
        waits=frozenset(wait.serial for ident, wait in waits.items() if ident in needed),
        feeding=frozenset(
            wait.serial for ident, wait in waits.items() if getattr(threads.get(ident), "name", "") == FEEDER
        ),
    )


def _forget_after_fork() -> None:
    blocked.clear()
    _joining.clear()


forks.at_fork(forks.ForkStage.TABLES, in_child=_forget_after_fork)
