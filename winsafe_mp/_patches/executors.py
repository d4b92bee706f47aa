"""Make `BrokenProcessPool` say which worker died and why, and compare globals for each new kind of task."""

from __future__ import annotations

import contextlib
import multiprocessing.connection
import sys
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from .._base.backend import Backend
from .task_hooks import Tasks


def init(backend: Backend, stock: Callable[..., None]) -> Callable[..., None]:
    def __init__(self: BaseException, *args: Any) -> None:
        stock(self, *args)
        # The error is made by the executor's own thread, before it terminates the other workers.
        thread: Any = threading.current_thread()
        if type(thread).__module__ == "concurrent.futures.process":
            from .._crash import printing
            from .._watch.popen import worker_of

            for process in list(getattr(thread, "processes", {}).values()):
                with contextlib.suppress(AttributeError, ValueError):  # It is not watched, or is closed.
                    if (
                        multiprocessing.connection.wait([process.sentinel], 0)
                        and not worker_of(process).stopped
                    ):
                        printing.add_cause(self, worker_of(process))
                        return

    return __init__


def worker(backend: Backend, stock: Callable[..., None]) -> Callable[..., None]:
    def _process_worker(call_queue: Any, result_queue: Any, *args: Any, **kwargs: Any) -> None:
        for_chunks = sys.modules["concurrent.futures.process"]._process_chunk
        stock_get, stock_put, hooks = call_queue.get, result_queue.put, Tasks(args[0])

        def get(*args: Any, **kwargs: Any) -> Any:
            function: Any = getattr(task := stock_get(*args, **kwargs), "fn", None)
            is_chunk = type(function) is partial and function.func is for_chunks
            hooks.before(task, function.args[0] if is_chunk else function)
            return task

        def put(result: Any) -> None:
            hooks.after(getattr(getattr(result, "exception", None), "exc", None))
            stock_put(result)

        call_queue.get, result_queue.put = get, put
        stock(call_queue, result_queue, *args, **kwargs)

    return _process_worker
