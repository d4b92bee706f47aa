"""What is pickled while a protected process starts is given to that process."""

from __future__ import annotations

import copyreg
import operator
import os
import pickle
import sys
import threading
from typing import Any

from ..crash.record import Worker
from ..watch.peers import End
from .backend import Backend

__all__ = ["Inherited", "Start", "current", "hand_over", "share_reducers", "take_over_fork"]

_ALL_ACCESS = 0x10000000
_thread = threading.local()


class Start:
    """A process that this thread is starting, within a `with` block."""

    def __init__(self, backend: Backend, process: Any, *, explicit: bool) -> None:
        self.backend, self.process = backend, process
        self.worker = Worker(process.name, daemon=process.daemon, explicit=explicit)
        self.ends: list[End] = []
        self.popen: Any = (
            None  # Set once the child is known to get our set-up, which a start by loky does not.
        )

    def __enter__(self) -> None:
        self._outer, _thread.start = current(), self

    def __exit__(self, *exception: object) -> None:
        _thread.start = self._outer


def current() -> Start | None:
    return getattr(_thread, "start", None)


def take_over_fork() -> Start | None:
    """In a forked child: return the start that made it, which is now over."""
    start, _thread.start = current(), None
    return start


def hand_over(end: End) -> int | None:
    """Note that `end` is being pickled. Return its token if it goes to a child that we are starting."""
    start = current()
    if start is None or start.popen is None:
        end.hand_to(None)
        return None
    if end not in start.ends:
        start.ends.append(end)
    return end.token


class Inherited:
    """A descriptor or a Windows handle that, in a starting process's arguments, becomes the child's own."""

    def __init__(self, number: int) -> None:
        self._number = number

    def __reduce__(self) -> tuple[Any, ...]:
        start = current()
        assert start is not None
        if sys.platform == "win32":
            if start.backend.starts_directly():
                return int, (start.backend.context.get_spawning_popen().duplicate_for_child(self._number),)
            return operator.methodcaller("detach"), (
                start.backend.reduction.DupHandle(self._number, _ALL_ACCESS),
            )
        else:
            return _claim, (start.backend.reduction.DupFd(self._number),)


def _claim(duplicate: Any) -> int:
    descriptor: int = duplicate.detach()
    os.set_inheritable(descriptor, False)
    return descriptor


def share_reducers(backend: Backend) -> None:
    """Let cloudpickle carry pipes, queues and shared values too, as SB3's and Gymnasium's wrappers need.

    It does not know multiprocessing's reducers, and would copy a handle's number without the handle.
    """
    for kind, reducer in backend.reducers().items():
        ours = kind.__module__ in (f"{backend.name}.connection", f"{backend.name}.heap")
        if (ours or _is_ctype(reducer)) and kind not in copyreg.dispatch_table:
            copyreg.pickle(kind, _reduce_if_starting)


def _is_ctype(reducer: object) -> bool:
    return getattr(reducer, "__name__", "") == "reduce_ctype"


def _reduce_if_starting(value: Any) -> Any:
    start = current()
    if start and start.backend.context.get_spawning_popen():
        reducer = start.backend.reducers().get(type(value))
        if reducer and (not _is_ctype(reducer) or hasattr(value, "_wrapper")):
            return reducer(value)
    return value.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
