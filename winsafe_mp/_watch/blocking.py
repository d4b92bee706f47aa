"""Note which threads of this process are blocked in a watched wait."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

from .._base import forks

if TYPE_CHECKING:
    from .ends import End

B = TypeVar("B", bound="Blocked")

FEEDER = "QueueFeederThread"

_serials = itertools.count(1)
blocked: dict[int, Blocked] = {}  # By thread: its wait, if that has no timeout.
joining: dict[int, int | None] = {}  # By thread: the id of the queue's feeder thread that it is joining.


class Blocked:
    """A call that has to wait. If it waits `forever`, its thread is listed in `blocked` during `with`."""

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


@contextmanager
def joining_feeder(feeder: threading.Thread) -> Iterator[None]:
    """In this block, the calling thread counts as blocked whenever `feeder` is."""
    joining[threading.get_ident()] = feeder.ident
    try:
        yield
    finally:
        joining.pop(threading.get_ident(), None)


def _forget_after_fork() -> None:
    blocked.clear()
    joining.clear()


forks.at_fork(forks.ForkStage.TABLES, in_child=_forget_after_fork)
