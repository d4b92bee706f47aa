"""Learn which errors Python prints, by wrapping its three exception hooks once a worker has failed."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from .._base.errors import WorkerDied
from .recorder import when_formatted
from .shown import on_screen, remember, source

E = TypeVar("E", bound=BaseException)


_hooks: dict[tuple[object, str], object] = {}


def mark_shown(error: BaseException | None) -> list[WorkerDied]:
    """Note that `error` is being printed, with its causes. Return those that would repeat a traceback."""
    repeats = []
    for each in _chain(error, set()):
        if isinstance(each, WorkerDied) and (worker := source(each)):
            if each.traceback and on_screen(worker):
                repeats.append(each)
            remember(worker)
    return repeats


def harmless(error: E) -> E:
    """Mark an error met during exit, so that Python logs it rather than prints it if nothing catches it."""
    vars(error)["_winsafe_harmless"] = True
    watch_hooks()
    return error


def _chain(error: BaseException | None, seen: set[int]) -> Iterator[BaseException]:
    """Yield the exceptions that a traceback of `error` shows, in its order."""
    if error is not None and id(error) not in seen:
        seen.add(id(error))
        yield from _chain(
            error.__cause__ or (None if error.__suppress_context__ else error.__context__), seen
        )
        yield error
        if sys.version_info >= (3, 11) and isinstance(error, BaseExceptionGroup):  # noqa: F821
            for member in error.exceptions:
                yield from _chain(member, seen)


def watch_hooks() -> None:
    """Wrap the current exception hooks, unless they are ours. Only a failure leads to this call."""
    for owner, name in ((sys, "excepthook"), (sys, "unraisablehook"), (threading, "excepthook")):
        current = getattr(owner, name, None)
        if current is not None and current is not _hooks.get((owner, name)):
            _hooks[owner, name] = hook = _wrap(current)
            setattr(owner, name, hook)


def _wrap(previous: Callable[..., object]) -> Callable[..., None]:
    finalizing = sys.is_finalizing

    def hook(*args: Any) -> None:
        error = args[1] if len(args) == 3 else args[0].exc_value
        if getattr(error, "_winsafe_harmless", False):
            return  # It was logged when it was marked.
        if finalizing():  # This module's globals may be gone.
            previous(*args)
            return
        # With nested wrappers only the first may mark the error, or the next would take it for a repeat.
        repeats = [] if getattr(error, "_winsafe_printing", False) else mark_shown(error)
        if error is not None:
            vars(error)["_winsafe_printing"] = True
        for each in repeats:
            each._brief = True
        try:
            previous(*args)
        finally:
            for each in repeats:
                each._brief = False

    return hook


when_formatted.append(mark_shown)  # A worker's traceback includes that of its own failed worker.
