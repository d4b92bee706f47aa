"""Keep a Manager alive for the workers that use it, and report a call on it that does not return."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from .. import monitor
from ..crash.record import living, remembered
from ..watch.stall import Stall
from . import starting
from .backend import Backend

__all__ = ["call_method", "reduce"]


def reduce(backend: Backend, stock: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def __reduce__(self: Any) -> Any:
        if (start := starting.current()) and not start.worker.daemon:
            start.worker.proxies.append(self)
        return stock(self)

    return __reduce__


class _Call:
    """Any program that has a Manager's address could end a wait on it, so there is never proof of a hang."""

    _stall: Stall | None = None

    def __call__(self) -> None:
        self._stall = self._stall or Stall("a Manager", thread=threading.main_thread())
        self._stall.tick(dict.fromkeys([*living(), *remembered()], ""))


def call_method(backend: Backend, stock: Callable[..., Any]) -> Callable[..., Any]:
    is_watching, parent_process = monitor.thread_id, backend.process.parent_process

    def _callmethod(*args: Any, **kwargs: Any) -> Any:
        if not is_watching() or parent_process() or threading.get_ident() != threading.main_thread().ident:
            return stock(*args, **kwargs)
        monitor.each_tick(call := _Call())
        try:
            return stock(*args, **kwargs)
        finally:
            monitor.stop_calling(call)

    return _callmethod
