"""`Manager` and `ProcessPoolExecutor`, which keep processes of their own."""

from __future__ import annotations

import contextlib
import multiprocessing.connection
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from .._base import background
from .._base.backend import Backend
from .._crash import printing
from .._crash.record import living, remembered
from .._start import handover
from .._start.comparing import Tasks
from .._watch.popen import worker_of
from .._watch.stall import Stall

# Keep a Manager alive for the workers that use it, and report a call on it that does not return.


def reduce(backend: Backend, stock: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def __reduce__(self: Any) -> Any:
        if (start := handover.current()) and not start.worker.daemon:
            start.worker.proxies.append(self)
        return stock(self)

    return __reduce__


class _StallReporter:
    """Any program that has a Manager's address could end a wait on it, so there is never proof of a hang."""

    _stall: Stall | None = None

    def __call__(self) -> None:
        self._stall = self._stall or Stall("a Manager", thread=threading.main_thread())
        self._stall.tick(dict.fromkeys([*living(), *remembered()], ""))


def call_method(backend: Backend, stock: Callable[..., Any]) -> Callable[..., Any]:
    is_watching, parent_process = background.is_running, backend.process.parent_process

    def _callmethod(*args: Any, **kwargs: Any) -> Any:
        if not is_watching() or parent_process() or threading.get_ident() != threading.main_thread().ident:
            return stock(*args, **kwargs)
        background.each_tick(call := _StallReporter())
        try:
            return stock(*args, **kwargs)
        finally:
            background.stop_calling(call)

    return _callmethod


# Make `BrokenProcessPool` say which worker died, and why. Look at each task as a `Pool`'s worker does.


def init(backend: Backend, stock: Callable[..., None]) -> Callable[..., None]:
    def __init__(self: BaseException, *args: Any) -> None:
        stock(self, *args)
        # The error is made by the executor's own thread, before it terminates the other workers.
        thread: Any = threading.current_thread()
        if type(thread).__module__ == "concurrent.futures.process":
            for process in list(getattr(thread, "processes", {}).values()):
                with contextlib.suppress(AttributeError, ValueError):  # It has no record, or is closed.
                    if (
                        multiprocessing.connection.wait([process.sentinel], 0)
                        and not worker_of(process).stopped
                    ):
                        printing.add_cause(self, worker_of(process))
                        return

    return __init__ if backend.name == "multiprocessing" else stock


def worker(backend: Backend, stock: Callable[..., None]) -> Callable[..., None]:
    def _process_worker(call_queue: Any, result_queue: Any, *args: Any, **kwargs: Any) -> None:
        for_chunks = getattr(backend.module("futures"), "_process_chunk", None)
        stock_get, stock_put, comparing = call_queue.get, result_queue.put, Tasks(args[0])

        def get(*args: Any, **kwargs: Any) -> Any:
            function: Any = getattr(task := stock_get(*args, **kwargs), "fn", None)
            is_chunk = type(function) is partial and function.func is for_chunks
            comparing.before(task, function.args[0] if is_chunk else function)
            return task

        def put(result: Any) -> None:
            comparing.after(getattr(getattr(result, "exception", None), "exc", None))
            stock_put(result)

        call_queue.get, result_queue.put = get, put
        stock(call_queue, result_queue, *args, **kwargs)

    return _process_worker if backend.name == "multiprocessing" else stock
