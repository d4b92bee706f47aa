"""Waits on pipes and locks that lose nothing to a signal's handler.

A signal does not end a wait on Windows, so its handler may run, and raise, just after the wait has taken a
message or a lock. The caller would never get that. And the stock read drops the error instead.
"""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import _winapi
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .._base.this_process import this_process
from .._watch.wire import BROKEN
from .._watch.wire_windows import Wire
from .delivery import handlers

_SLICE_MS = 100


def begin() -> None:
    Wire._winsafe_read = read_when_ready(Wire._winsafe_read)  # type: ignore[method-assign]
    this_process.around_acquire = _giving_back


def read_when_ready(stock: Callable[..., Any]) -> Callable[..., Any]:
    def read_whole(self: Any, maxsize: int | None = None) -> Any:
        if handlers and not self._got_empty_message and threading.current_thread() is threading.main_thread():
            try:
                _await_message(self)
            except BROKEN as error:
                if not isinstance(self, Wire):
                    raise
                self._winsafe_raise(error)
        return stock(self, maxsize)

    return read_whole


def _await_message(pipe: Any) -> None:
    """Wait by a read of no bytes, which takes no message but an empty one."""
    try:
        operation, code = _winapi.ReadFile(pipe._handle, 0, overlapped=True)
    except BrokenPipeError:  # The real read will tell.
        return
    milliseconds = getattr(pipe, "_winsafe_ms", _SLICE_MS)
    try:
        while code == _winapi.ERROR_IO_PENDING and _winapi.WaitForMultipleObjects(
            [operation.event], False, milliseconds
        ):
            if isinstance(pipe, Wire):
                pipe._winsafe_await(operation.event)
    except BaseException:
        operation.cancel()
        raise
    finally:
        code = _winapi.ERROR_BROKEN_PIPE
        with suppress(BrokenPipeError):
            code = operation.GetOverlappedResult(True)[1]
        pipe._got_empty_message = not code
    if code not in (0, _winapi.ERROR_MORE_DATA):  # It may be this end that another thread has closed.
        raise EOFError


def _giving_back(stock: Any) -> Callable[..., bool]:
    def acquire(block: bool, timeout: float | None = None) -> bool:
        taken: list[bool] = []
        try:
            taken.extend(map(stock, [block], [timeout]))  # No handler runs before the result is stored.
            return taken[0]
        except BaseException:
            if any(taken):
                stock.__self__.release()
            raise

    return acquire
