"""Make `BrokenProcessPool` say which worker died, and why."""

from __future__ import annotations

import contextlib
import multiprocessing.connection
import threading
from collections.abc import Callable
from typing import Any

from ..crash import printing
from .backend import Backend
from .popen import worker_of

__all__ = ["init"]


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
