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
from .._crash.starting import await_starts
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


def _answer_during_starts(
    stock: Callable[..., Any], proxy: Any, methodname: str, args: Any = (), kwds: Any = None
) -> list[Any]:
    """Repeat a call that has a time limit for as long as workers start. Return its answer, if it gets one."""
    place = {"get": 1, "acquire": 1, "wait": 0}.get(methodname) if proxy._token.typeid in _WAITED_ON else None
    kwds = kwds or {}
    answers: list[Any] = []

    def is_answered() -> bool:
        if not answers:
            with contextlib.suppress(queue.Empty):
                answer = stock(proxy, methodname, args[:place], {**kwds, "timeout": 0})
                if answer is not False or methodname == "get":
                    answers.append(answer)
        return bool(answers)

    if place is not None and (args[place] if args[place:] else kwds.get("timeout")) and all(args[:place]):
        await_starts(living(), is_answered)
    return answers


def call_method(backend: Backend, stock: Callable[..., Any]) -> Callable[..., Any]:
    is_watching, parent_process = background.is_running, backend.process.parent_process

    def _callmethod(*args: Any, **kwargs: Any) -> Any:
        if this_process.takes_part_in_fork and (answers := _answer_during_starts(stock, *args, **kwargs)):
            return answers[0]
        if not is_watching() or parent_process() or threading.get_ident() != threading.main_thread().ident:
            return stock(*args, **kwargs)
        background.each_tick(call := _StallReporter())
        try:
            return stock(*args, **kwargs)
        finally:
            background.stop_calling(call)

    return _callmethod
