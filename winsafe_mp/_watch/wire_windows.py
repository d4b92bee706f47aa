"""`wire` on Windows, by overlapped reads and writes."""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import _winapi
import errno
import io
from collections.abc import Callable
from typing import Any

from .wire import BROKEN, BaseWire

_IO_PENDING, _MORE_DATA = _winapi.ERROR_IO_PENDING, _winapi.ERROR_MORE_DATA
_ABORTED, _TIMEOUT = _winapi.ERROR_OPERATION_ABORTED, _winapi.WAIT_TIMEOUT


def wire_state(handle: int, tick: float) -> dict[str, object]:
    return {"_winsafe_ms": int(tick * 1000)}


class Wire(BaseWire):
    _got_empty_message: bool
    _send_ov: Any = None
    _get_more_data: Callable[[Any, int | None], io.BytesIO]

    def _winsafe_await(self, event: int) -> None:
        with self._winsafe_wait() as wait:
            while _winapi.WaitForMultipleObjects([event], False, int(wait.tick() * 1000)) == _TIMEOUT:
                pass

    def _send_bytes(self, buf: Any) -> None:
        if self._send_ov is not None:
            raise ValueError("concurrent send_bytes() calls are not supported")
        try:
            operation, code = _winapi.WriteFile(self._handle, buf, overlapped=True)
            if code == _IO_PENDING:
                self._send_ov = operation  # Lets `close()` in another thread cancel it.
                try:
                    self._winsafe_await_write(operation)
                finally:
                    self._send_ov = None
            written, code = operation.GetOverlappedResult(True)
            if code == _ABORTED or written != len(buf):
                raise BrokenPipeError(errno.EPIPE, "handle is closed")
        except BROKEN as error:
            self._winsafe_raise(error, sending=True)

    def _winsafe_await_write(self, operation: Any) -> None:
        try:
            if _winapi.WaitForMultipleObjects([operation.event], False, self._winsafe_ms) == _TIMEOUT:
                self._winsafe_await(operation.event)
        except BaseException:
            operation.cancel()
            operation.GetOverlappedResult(True)
            raise

    def _winsafe_read(self, maxsize: int | None = None) -> bytes | None:
        if self._got_empty_message:
            self._got_empty_message = False
            return b""
        try:
            try:
                size = 128 if maxsize is None else min(maxsize, 128)
                operation, code = _winapi.ReadFile(self._handle, size, overlapped=True)
                try:
                    if code == _IO_PENDING:
                        event = operation.event
                        if _winapi.WaitForMultipleObjects([event], False, self._winsafe_ms) == _TIMEOUT:
                            self._winsafe_await(event)
                except BaseException as error:
                    operation.cancel()
                    # Deliver a message that came just before the cancel, unless that would lose Ctrl-C.
                    aborted = operation.GetOverlappedResult(True)[1] == _ABORTED
                    if aborted or not isinstance(error, Exception):
                        raise
                code = operation.GetOverlappedResult(True)[1]
                if code == _MORE_DATA:
                    return self._get_more_data(operation, maxsize).getvalue()
                if code:
                    raise EOFError
            except AssertionError:  # `_get_more_data` asserts if the rest of a message never came.
                raise EOFError from None
            except BrokenPipeError as error:
                if type(error) is not BrokenPipeError:
                    raise
                raise EOFError from None
        except BROKEN as error:
            self._winsafe_raise(error)
        return operation.getbuffer() or b""
