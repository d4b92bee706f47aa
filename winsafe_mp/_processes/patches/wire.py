"""Read and write messages as `Connection` does, but never block for longer than a tick at a time.

The format on the wire is the stock one. These replace the stock methods, rather than wait ahead of
them, because a peer can die in the middle of a message, and so that the happy path costs no more.
"""

from __future__ import annotations

import errno
import io
import os
import select
import stat
import struct
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Protocol

from ..._errors import raise_in_place

__all__ = ["Ticker", "Wire", "wire_state"]

_PIPE_ERRORS = (EOFError, ConnectionError)


class Ticker(Protocol):
    def tick(self) -> None: ...


class _Common:
    """A mixin for a `Connection`. The instance needs the attributes that `wire_state` returns."""

    _handle: Any
    _winsafe_ms: int
    _winsafe_wait: Callable[[], AbstractContextManager[Ticker]]

    def _winsafe_broken(self, error: BaseException, *, sending: bool) -> BaseException | None:
        return error

    def _winsafe_raise(self, error: BaseException, *, sending: bool = False) -> Any:
        instead, context = self._winsafe_broken(error, sending=sending), error.__context__
        try:
            if instead is error:
                raise
            if instead is not None:
                # On Windows an EOFError has WinError 109 beneath it.
                raise_in_place(
                    instead, context.__context__ if error.__suppress_context__ and context else context
                )
        finally:
            del error, instead, context  # A cycle through this frame would delay a caught error's report.


if sys.platform == "win32":
    import _winapi

    _IO_PENDING, _MORE_DATA = _winapi.ERROR_IO_PENDING, _winapi.ERROR_MORE_DATA
    _ABORTED, _TIMEOUT = _winapi.ERROR_OPERATION_ABORTED, _winapi.WAIT_TIMEOUT

    def wire_state(handle: int, tick: float) -> dict[str, object]:
        return {"_winsafe_ms": int(tick * 1000)}

    class Wire(_Common):
        _got_empty_message: bool
        _send_ov: Any = None
        _get_more_data: Callable[[Any, int | None], io.BytesIO]

        def _winsafe_await(self, event: int) -> None:
            with self._winsafe_wait() as wait:
                while True:
                    wait.tick()
                    if _winapi.WaitForMultipleObjects([event], False, self._winsafe_ms) != _TIMEOUT:
                        return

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
            except _PIPE_ERRORS as error:
                self._winsafe_raise(error, sending=True)

        def _winsafe_await_write(self, operation: Any) -> None:
            try:
                if _winapi.WaitForMultipleObjects([operation.event], False, self._winsafe_ms) == _TIMEOUT:
                    self._winsafe_await(operation.event)
            except BaseException:
                operation.cancel()
                operation.GetOverlappedResult(True)
                raise

        def _recv_bytes(self, maxsize: int | None = None) -> io.BytesIO | None:
            buffer = io.BytesIO()
            if self._got_empty_message:
                self._got_empty_message = False
                return buffer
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
                        # A message that came at the last moment is delivered. Ctrl-C is never lost for one.
                        aborted = operation.GetOverlappedResult(True)[1] == _ABORTED
                        if aborted or not isinstance(error, Exception):
                            raise
                    code = operation.GetOverlappedResult(True)[1]
                    if code == _MORE_DATA:
                        return self._get_more_data(operation, maxsize)
                    if code:
                        raise EOFError
                except AssertionError:  # The stock code's way to find that the rest never came.
                    raise EOFError from None
                except BrokenPipeError as error:
                    if type(error) is not BrokenPipeError:
                        raise
                    raise EOFError from None
            except _PIPE_ERRORS as error:
                self._winsafe_raise(error)
            buffer.write(operation.getbuffer() or b"")
            return buffer

else:
    import fcntl
    import termios

    _SHORT, _LONG = struct.Struct("!i"), struct.Struct("!Q")
    _ATOMIC = select.PIPE_BUF - _SHORT.size  # Up to this size a message arrives in one piece.

    def wire_state(handle: int, tick: float) -> dict[str, object]:
        pollers = {
            "_winsafe_in": _poller(handle, select.POLLIN),
            "_winsafe_out": _poller(handle, select.POLLOUT),
        }
        return {"_winsafe_ms": int(tick * 1000), **pollers}

    def _poller(descriptor: int, event: int) -> Callable[[float], list[tuple[int, int]]]:
        poller = select.poll()
        poller.register(descriptor, event)
        return poller.poll

    class Wire(_Common):
        _winsafe_in: Callable[[float], list[tuple[int, int]]]
        _winsafe_out: Callable[[float], list[tuple[int, int]]]

        def _winsafe_await(self, event: int) -> None:
            """Return once a read or write will not block."""
            if self._handle is not None:
                poll = _poller(self._handle, event)
                if not poll(0) and os.get_blocking(self._handle):
                    with self._winsafe_wait() as wait:
                        while not poll(self._winsafe_ms) and self._handle is not None:
                            wait.tick()
            if self._handle is None:  # Another thread closed it, and its number may mean something else now.
                raise EOFError if event == select.POLLIN else BrokenPipeError(errno.EPIPE, "handle is closed")

        def _send_bytes(self, buf: Any) -> None:
            size = len(buf)
            try:
                if size > _ATOMIC:
                    self._winsafe_send_large(buf)
                    return
                try:
                    ready = self._winsafe_out(0)
                except RuntimeError:  # Another thread is using the poller; small writes may overlap.
                    ready = []
                if not ready:
                    self._winsafe_await(select.POLLOUT)
                os.write(self._handle, _SHORT.pack(size) + buf)
            except _PIPE_ERRORS as error:
                self._winsafe_raise(error, sending=True)

        def _winsafe_send_large(self, buf: Any) -> None:
            size = len(buf)
            header = _SHORT.pack(size) if size <= 0x7FFFFFFF else _SHORT.pack(-1) + _LONG.pack(size)
            parts = [header + buf] if size <= 16384 else [header, buf]
            is_socket = stat.S_ISSOCK(os.fstat(self._handle).st_mode)
            for part in parts:
                rest = memoryview(part)
                while rest:
                    self._winsafe_await(select.POLLOUT)
                    rest = rest[os.write(self._handle, rest[: _room(self._handle, is_socket)]) :]

        def _poll(self, timeout: float | None) -> bool:
            try:
                ready = self._winsafe_in(self._winsafe_ms if timeout is None else max(timeout, 0) * 1000)
            except RuntimeError:  # Another thread is using the poller.
                return bool(super()._poll(timeout))  # type: ignore[misc]
            return bool(ready or (timeout is None and super()._poll(None)))  # type: ignore[misc]

        def _recv_bytes(self, maxsize: int | None = None) -> io.BytesIO | None:
            buffer = io.BytesIO()
            try:
                try:
                    ready = self._winsafe_in(self._winsafe_ms)
                except RuntimeError:
                    ready = []
                if not ready or self._handle is None:
                    self._winsafe_await(select.POLLIN)
                header = os.read(self._handle, 4)
                if len(header) < 4:
                    if not header:
                        raise EOFError
                    header += self._winsafe_fill(io.BytesIO(), 4 - len(header)).getvalue()
                (size,) = _SHORT.unpack(header)
                if size == -1:
                    (size,) = _LONG.unpack(self._winsafe_fill(io.BytesIO(), 8).getvalue())
                if maxsize is not None and size > maxsize:
                    return None
                if 0 < size <= _ATOMIC:
                    size -= buffer.write(os.read(self._handle, size))
                return self._winsafe_fill(buffer, size) if size else buffer
            except (EOFError, OSError) as error:
                if isinstance(error, _PIPE_ERRORS) or error.errno is None:
                    self._winsafe_raise(error)
                raise

        def _winsafe_fill(self, buffer: io.BytesIO, size: int) -> io.BytesIO:
            while size > 0:
                self._winsafe_await(select.POLLIN)
                chunk = os.read(self._handle, min(size, 1 << 20))
                if not chunk:
                    raise OSError("got end of file during message")
                size -= buffer.write(chunk)
            return buffer

    def _room(descriptor: int, is_socket: bool) -> int:
        """Return how much a descriptor that polls as writable takes without blocking.

        Its blocking mode and its timeouts are shared with every other holder, so they are not ours to set.
        """
        if sys.platform != "linux":
            return 2048 if is_socket else 16384
        if is_socket:
            return 1 << 16
        empty = fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4)) == bytes(4)
        return fcntl.fcntl(descriptor, fcntl.F_GETPIPE_SZ) if empty else select.PIPE_BUF
