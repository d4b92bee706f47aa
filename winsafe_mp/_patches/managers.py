"""Keep a Manager alive for the workers that use it, and report a call on it that does not return."""

from __future__ import annotations

import contextlib
import queue
import threading
from collections.abc import Callable
from typing import Any

from .._base.backend import Backend
from .._base.background import background
from .._base.this_process import this_process
from .._crash.children import living, remembered
from .._crash.starting import await_starts, is_starting_like_fork
from .._watch import handover

_WAITED_ON = {"Queue", "JoinableQueue", "Event", "Lock", "RLock", "Semaphore", "BoundedSemaphore"}


def reduce(backend: Backend, stock: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def __reduce__(self: Any) -> Any:
        if (start := handover.current()) and not start.worker.daemon:
            start.worker.proxies.append(self)
        return stock(self)

    return __reduce__


class _StallReporter:
    """Reports a long call on a Manager, but never ends it: any program with the address might do so."""

    _stall: Any = None

    def __call__(self) -> None:
        from .._watch.stall import Stall

        self._stall = self._stall or Stall("a Manager", thread=threading.main_thread())
        self._stall.tick(dict.fromkeys([*living(), *remembered()], ""))


def _has_time_limit(proxy: Any, methodname: str, args: Any = (), kwds: Any = None) -> bool:
    place = {"get": 1, "acquire": 1, "wait": 0}.get(methodname) if proxy._token.typeid in _WAITED_ON else None
    return place is not None and bool(args[place] if args[place:] else (kwds or {}).get("timeout"))


def call_method(backend: Backend, stock: Callable[..., Any]) -> Callable[..., Any]:
    is_watching, parent_process = background.is_running, backend.process.parent_process

    def _callmethod(*args: Any, **kwargs: Any) -> Any:
        is_timed = this_process.takes_part_in_fork and _has_time_limit(*args, **kwargs)
        if is_timed and (starting := list(filter(is_starting_like_fork, living()))):
            with contextlib.suppress(queue.Empty):  # After a timeout, try again once they are ready.
                if (result := stock(*args, **kwargs)) is not False or args[1] == "get":
                    return result
            await_starts(starting)
        if not is_watching() or parent_process() or threading.get_ident() != threading.main_thread().ident:
            return stock(*args, **kwargs)
        background.each_tick(call := _StallReporter())
        try:
            return stock(*args, **kwargs)
        finally:
            background.stop_calling(call)

    return _callmethod
