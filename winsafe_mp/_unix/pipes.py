"""`select.select` on the pipes of multiprocessing, which Windows refuses."""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import math
import time
from collections.abc import Callable
from multiprocessing import connection
from typing import Any


def select(stock: Callable[..., Any]) -> Callable[..., Any]:
    def select(readers: Any, writers: Any, others: Any, timeout: float | None = None, /) -> Any:
        readers, writers, others = list(readers), list(writers), list(others)
        if not (readers or writers or others) and timeout is not None:
            time.sleep(timeout)
            return [], [], []
        if not any(map(_is_pipe, [*readers, *writers, *others])):
            return stock(readers, writers, others, timeout)
        if writers:
            raise OSError(
                "Windows cannot tell whether a pipe has room for a message. Call send(), which waits."
            )
        end = math.inf if timeout is None else time.monotonic() + timeout
        # Wait in short steps, so that the handler of an alarm can run in between.
        while not (ready := connection.wait(readers, min(end - time.monotonic(), 0.1))):
            if time.monotonic() >= end:
                break
        return [each for each in readers if each in ready], [], []

    return select


def _is_pipe(value: object) -> bool:
    return any(each.__name__ == "PipeConnection" for each in type(value).__mro__)
