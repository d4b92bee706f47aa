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
from .._crash.starting import is_starting_like_fork, wait_from_ready
from .._watch import handover

_WAITED_ON = {"Queue", "JoinableQueue", "Event", "Lock", "RLock", "Semaphore", "BoundedSemaphore"}
_PLACE_OF_LIMIT = {"get": 1, "acquire": 1, "wait": 0}  # By method: among its positional arguments.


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


def _time_limit(proxy: Any, methodname: str, args: Any = (), kwds: Any = None) -> float | None:
    place = _PLACE_OF_LIMIT.get(methodname) if proxy._token.typeid in _WAITED_ON else None
    if place is None or not all([*args[:place], (kwds or {}).get("block", True)]):
        return None
    return args[place] if args[place:] else (kwds or {}).get("timeout")


def _call_from_ready(
    stock: Callable[..., Any], limit: float, proxy: Any, methodname: str, args: Any = (), kwds: Any = None
) -> Any:
    before_limit = args[: _PLACE_OF_LIMIT[methodname]]

    def wait(seconds: float) -> list[Any]:
        with contextlib.suppress(queue.Empty):
            answer = stock(proxy, methodname, before_limit, {**(kwds or {}), "timeout": seconds})
            if answer is not False or methodname == "get":
                return [answer]
        return []

    if not (answers := wait_from_ready(living(), wait, limit)) and methodname == "get":
        raise queue.Empty
    return answers[0] if answers else False


def call_method(backend: Backend, stock: Callable[..., Any]) -> Callable[..., Any]:
    is_watching, parent_process = background.is_running, backend.process.parent_process

    def _callmethod(*args: Any, **kwargs: Any) -> Any:
        limit = this_process.takes_part_in_fork and _time_limit(*args, **kwargs)
        if limit and any(map(is_starting_like_fork, living())):
            return _call_from_ready(stock, limit, *args, **kwargs)
        if not is_watching() or parent_process() or threading.get_ident() != threading.main_thread().ident:
            return stock(*args, **kwargs)
        background.each_tick(call := _StallReporter())
        try:
            return stock(*args, **kwargs)
        finally:
            background.stop_calling(call)

    return _callmethod
