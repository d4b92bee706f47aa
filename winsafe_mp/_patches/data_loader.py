"""Protect the workers that other libraries start."""

from __future__ import annotations

import multiprocessing
import re
import weakref
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .. import _patches
from .._base.patching import OtherShape
from .._crash.printing import add_cause
from .._state import differences
from .._watch.popen import records_of


def attach(module: ModuleType) -> None:
    _patches.attach("multiprocess")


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
    """A worker's exception reaches the parent as text, which is made here."""

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        stock(self, *args, **kwargs)
        self.exc_msg += differences.advice(self.exc_msg)

    return __init__


def accept_fork(stock: property) -> property:
    """It accepts only the names in `get_all_start_methods()`, which goes on telling the truth."""
    if not (setter := stock.fset):
        raise OtherShape("it cannot be set")

    def set_context(self: Any, context: Any) -> None:
        if context in ("fork", "forkserver"):
            context = multiprocessing.get_context(context)
        setter(self, context)

    return stock.setter(set_context)
