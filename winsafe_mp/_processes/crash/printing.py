"""See that each failure reaches stderr exactly once, whether its error is caught or not."""

from __future__ import annotations

import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from ... import _log
from ..._errors import WorkerDied
from .record import Worker, living

__all__ = ["flush", "harmless", "mark_shown", "on_end", "raised", "settle", "show", "source"]

E = TypeVar("E", bound=BaseException)

_SAME_FAULT_WITHIN = 10.0  # Seconds. Sixteen workers with one bug make one message.

_owed: dict[Worker, None] = {}
_printed: dict[str, float] = {}
_sources: weakref.WeakKeyDictionary[BaseException, Worker] = weakref.WeakKeyDictionary()
_hooks: dict[tuple[object, str], object] = {}


def raised(worker: Worker, during: str = "") -> WorkerDied:
    """Return the error to raise for `worker`. If Python never prints it, the report is shown anyway."""
    worker.raised = True
    error = worker.error(during)
    for other in [worker, *living()]:
        other.refresh()
        if other is worker or (other.ending and other.traceback == worker.traceback):
            other.take()
            _owed[other] = None
    _sources[error] = worker
    weakref.finalize(error, _dropped, worker, os.getpid())
    _watch_hooks()
    return error


def source(error: BaseException | None) -> Worker | None:
    """Return the worker for which `error` was raised."""
    return _sources.get(error) if isinstance(error, WorkerDied) else None


def harmless(error: E) -> E:
    """Mark an error met during exit, so that Python logs it rather than prints it if nothing catches it."""
    vars(error)["_winsafe_harmless"] = True
    _watch_hooks()
    return error


def on_end(worker: Worker) -> None:
    """Decide about a child that has just been seen to exit."""
    if worker.said("printed"):
        _remember(worker)
    elif worker.ending in ("error", "guard") or (
        worker.failed and not worker.ending and (worker.report.native or worker.explicit)
    ):
        if worker.awaited or worker.ending == "guard":
            _owed[worker] = None  # An error may yet be raised for it, or a sibling may be printing.
        else:
            show(worker)


def show(worker: Worker) -> None:
    _owed.pop(worker, None)
    worker.take()
    if not _on_screen(worker):
        _remember(worker)
        _log.to_stderr(f"winsafe_mp: {worker.error()}")
    worker.shown = True


def settle(worker: Worker) -> None:
    """Note that the caller reports this worker's failure in its own way, so nothing is to be printed."""
    worker.take()
    worker.shown = True


def flush() -> None:
    """Show every report that is still owed."""
    for worker in list(_owed):
        show(worker)


def mark_shown(error: BaseException | None) -> list[WorkerDied]:
    """Note that `error` is being printed, with its causes. Return those that would repeat a traceback."""
    repeats = []
    for each in _chain(error, set()):
        if isinstance(each, WorkerDied) and (worker := source(each)):
            if each.traceback and _on_screen(worker):
                repeats.append(each)
            _remember(worker)
    return repeats


def _dropped(worker: Worker, pid: int) -> None:
    if pid == os.getpid():
        show(worker)


def _key(worker: Worker) -> str:
    if worker.ending == "guard":
        return "guard"
    return worker.traceback if worker.ending else worker.label()


def _remember(worker: Worker) -> None:
    worker.shown = True
    now = time.monotonic()
    for key, when in list(_printed.items()):
        if key != "guard" and now - when > _SAME_FAULT_WITHIN:
            _printed.pop(key, None)
    _printed[_key(worker)] = now


def _on_screen(worker: Worker) -> bool:
    key = _key(worker)
    worker.report.refresh()
    if worker.shown or worker.said("printed"):
        return True
    if any(other.said("printed") and _key(other) == key for other in living()):
        return True
    return key in _printed and (key == "guard" or time.monotonic() - _printed[key] < _SAME_FAULT_WITHIN)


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


def _watch_hooks() -> None:
    """Wrap whichever hooks print errors now. A run in which nothing fails never comes here."""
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
        # Hooks can be wrapped more than once, and a second look would take the first for a repeat.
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


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_owed.clear)
