"""Say what happened to a worker of torch's `DataLoader` that has failed."""

from __future__ import annotations

import re
import weakref
from collections.abc import Callable
from typing import Any

from .._crash.printing import add_cause
from .._state.differences import comparison
from .._watch.popen import records_of

_iterators: weakref.WeakSet[Any] = weakref.WeakSet()


def remember(stock: Callable[..., None]) -> Callable[..., None]:
    """Note each iterator, since torch's SIGCHLD handler knows a worker only by its pid."""

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        _iterators.add(self)
        stock(self, *args, **kwargs)
        for index, record in records_of(getattr(self, "_workers", ())).items():
            record.role = f"DataLoader worker {index}"

    return __init__


def add_cause_of_death(stock: Callable[..., Any]) -> Callable[..., Any]:
    def explained(*args: Any, **kwargs: Any) -> Any:
        try:
            return stock(*args, **kwargs)
        except RuntimeError as error:
            if named := re.match(r"DataLoader worker \(pid(?:\(s\))? (\d+)", str(error)):
                workers = (
                    each for iterator in list(_iterators) for each in getattr(iterator, "_workers", ())
                )
                for record in records_of(workers).values():
                    if record.pid == int(named[1]):
                        add_cause(error, record)
            raise

    return explained


def advise_like_fork(stock: Callable[..., None]) -> Callable[..., None]:
    """Wrap `ExceptionWrapper.__init__`, to add advice on differing globals to a worker's error text."""

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        stock(self, *args, **kwargs)
        self.exc_msg += comparison.advice(self.exc_msg)

    return __init__
