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

from .._base.errors import raise_in_place

_PIPE_ERRORS = (EOFError, ConnectionError)


class Ticker(Protocol):
    def tick(self) -> float:
        """Called after a wait in vain. Raise to end the call, or return the seconds to wait next."""


class _Common:
    """A mixin for a `Connection`. The instance needs the attributes that `wire_state` returns."""

    _handle: Any
    _winsafe_ms: int
    _winsafe_read: Callable[..., Any]  # As `_recv_bytes`, but it returns the bytes themselves.
    _winsafe_wait: Callable[[], AbstractContextManager[Ticker]]

    def _winsafe_broken(self, error: BaseException, *, sending: bool) -> BaseException | None:
        return error

    def _recv_bytes(self, maxsize: int | None = None) -> io.BytesIO | None:
        if (data := self._winsafe_read(maxsize)) is None:
            return None
        buffer = io.BytesIO(data)
        buffer.seek(0, io.SEEK_END)  # `recv_bytes_into` takes that for the size.
        return buffer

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
    import threading
    from collections.abc import Iterable

    from .. import _win32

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
                        # A message that came at the last moment is delivered. Ctrl-C is never lost for one.
                        aborted = operation.GetOverlappedResult(True)[1] == _ABORTED
                        if aborted or not isinstance(error, Exception):
                            raise
                    code = operation.GetOverlappedResult(True)[1]
                    if code == _MORE_DATA:
                        return self._get_more_data(operation, maxsize).getvalue()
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
            return operation.getbuffer() or b""

    StockWait = Callable[[Iterable[int], int], list[int]]

    def exhaustive_wait(backend: object, stock: StockWait) -> StockWait:
        """Wait on any number of handles. Before Python 3.13, Windows stops `connection.wait` at 63.

        `stock` returns all signalled handles. They must stay signalled once they are.
        """

        def wait(handles: Iterable[int], milliseconds: int) -> list[int]:
            handles = list(handles)
            if len(handles) <= _win32.MAX_WAIT:
                return stock(handles, milliseconds)
            size = _win32.MAX_WAIT - 1
            groups = [handles[start : start + size] for start in range(0, len(handles), size)]
            ready = [handle for group in groups for handle in stock(group, 0)]
            if ready or not milliseconds:
                return ready
            _wait_for_any(groups, milliseconds)
            return [handle for group in groups for handle in stock(group, 0)]

        return wait

    def _wait_for_any(groups: list[list[int]], milliseconds: int) -> None:
        done = _win32.create_event(manual_reset=True)

        def watch(group: list[int]) -> None:
            try:
                _win32.wait_any([done, *group], _winapi.INFINITE)
            finally:
                _win32.set_event(done)

        helpers = []
        try:
            for group in groups[1:]:
                helper = threading.Thread(target=watch, args=(group,), name="winsafe_mp wait", daemon=True)
                helper.start()
                helpers.append(helper)
            _win32.wait_any([done, *groups[0]], milliseconds)
        finally:
            _win32.set_event(done)
            for helper in helpers:
                helper.join()
            _winapi.CloseHandle(done)

else:
    import fcntl
    import termios

    _SHORT, _LONG = struct.Struct("!i"), struct.Struct("!Q")
    _ATOMIC = select.PIPE_BUF - _SHORT.size  # Up to this size a message arrives in one piece.
    # Linux can make one call not block, and leave the descriptor's mode alone. That saves a poll.
    _NO_WAIT = getattr(os, "RWF_NOWAIT", 0)
    _FAILURES = (OSError, NotImplementedError)
    _UNSUPPORTED = (errno.EOPNOTSUPP, errno.ENOSYS, errno.EINVAL, errno.EPERM)

    def wire_state(handle: int, tick: float) -> dict[str, object]:
        return {"_winsafe_ms": int(tick * 1000), "_winsafe_in": _poller(handle, select.POLLIN)}

    def _poller(descriptor: int, event: int) -> Callable[[float], list[tuple[int, int]]]:
        poller = select.poll()
        poller.register(descriptor, event)
        return poller.poll

    class Wire(_Common):
        _winsafe_in: Callable[[float], list[tuple[int, int]]]

        _winsafe_no_wait = _NO_WAIT  # Zero once the system has refused it.
        _winsafe_polls = 0  # After a read that found nothing, the next few are likely to find nothing too.

        def _winsafe_did_nothing(self, error: Exception) -> int:
            """Call this in the handler of a read or write that was not to block. It returns 0, or raises."""
            if not isinstance(error, BlockingIOError):
                if getattr(error, "errno", errno.ENOSYS) not in _UNSUPPORTED:
                    raise
                self._winsafe_no_wait = 0
            return 0

        def _winsafe_await(self, event: int) -> None:
            """Return once a read or write will not block."""
            if self._handle is not None:
                poll = _poller(self._handle, event)
                if not poll(0) and os.get_blocking(self._handle):
                    with self._winsafe_wait() as wait:
                        milliseconds: float = self._winsafe_ms
                        while not poll(milliseconds) and self._handle is not None:
                            milliseconds = wait.tick() * 1000
            if self._handle is None:  # Another thread closed it, and its number may mean something else now.
                raise EOFError if event == select.POLLIN else BrokenPipeError(errno.EPIPE, "handle is closed")

        def _send_bytes(self, buf: Any) -> None:
            size = len(buf)
            header = _SHORT.pack(size) if size <= 0x7FFFFFFF else _SHORT.pack(-1) + _LONG.pack(size)
            try:
                try:
                    sent = (flag := self._winsafe_no_wait) and os.pwritev(
                        self._handle, (header, buf), -1, flag
                    )
                except _FAILURES as error:
                    sent = self._winsafe_did_nothing(error)
                if sent < len(header) + size:
                    for part in [header + buf] if size <= 16384 else [header, buf]:
                        self._winsafe_write(memoryview(part)[sent:])
                        sent = max(sent - len(part), 0)
            except _PIPE_ERRORS as error:
                self._winsafe_raise(error, sending=True)

        def _winsafe_write(self, rest: memoryview) -> None:
            while rest:
                self._winsafe_await(select.POLLOUT)
                try:
                    sent = (flag := self._winsafe_no_wait) and os.pwritev(self._handle, (rest,), -1, flag)
                except _FAILURES as error:
                    sent = self._winsafe_did_nothing(error)
                room = sent or (_room(self._handle) if len(rest) > select.PIPE_BUF else len(rest))
                rest = rest[sent or os.write(self._handle, rest[:room]) :]

        def _poll(self, timeout: float | None) -> bool:
            try:
                ready = self._winsafe_in(self._winsafe_ms if timeout is None else max(timeout, 0) * 1000)
            except RuntimeError:  # Another thread is using the poller.
                return bool(super()._poll(timeout))  # type: ignore[misc]
            return bool(ready or (timeout is None and super()._poll(None)))  # type: ignore[misc]

        def _winsafe_read(self, maxsize: int | None = None) -> bytes | None:
            try:
                header: bytes | bytearray = b""
                if self._winsafe_polls:
                    self._winsafe_polls -= 1
                elif flag := self._winsafe_no_wait:
                    try:
                        count = os.preadv(self._handle, (header := bytearray(4),), -1, flag)
                    except _FAILURES as error:
                        count, self._winsafe_polls = self._winsafe_did_nothing(error), 7
                    if count < 4:
                        header = header[:count]
                if not header:
                    try:
                        ready = self._winsafe_in(self._winsafe_ms)
                    except RuntimeError:  # Another thread is using the poller.
                        ready = []
                    if not ready or self._handle is None:
                        self._winsafe_await(select.POLLIN)
                    if not (header := os.read(self._handle, 4)):
                        raise EOFError
                (size,) = _SHORT.unpack(header if len(header) == 4 else self._winsafe_fill(header, 4))
                if size == -1:
                    (size,) = _LONG.unpack(self._winsafe_fill(b"", 8))
                if maxsize is not None and size > maxsize:
                    return None
                data = os.read(self._handle, size) if 0 < size <= _ATOMIC else b""
                return data if len(data) == size else self._winsafe_fill(data, size)
            except (EOFError, OSError) as error:
                if isinstance(error, _PIPE_ERRORS) or error.errno is None:
                    self._winsafe_raise(error)
                raise

        def _winsafe_fill(self, start: bytes | bytearray, size: int) -> bytes:
            buffer = io.BytesIO()
            size -= buffer.write(start)
            while size > 0:
                self._winsafe_await(select.POLLIN)
                chunk = os.read(self._handle, min(size, 1 << 20))
                if not chunk:
                    raise OSError("got end of file during message")
                size -= buffer.write(chunk)
            return buffer.getvalue()

    def _room(descriptor: int) -> int:
        """Return how much a descriptor that polls as writable takes without blocking.

        Its blocking mode and its timeouts are shared with every other holder, so they are not ours to set.
        """
        is_socket = stat.S_ISSOCK(os.fstat(descriptor).st_mode)
        if sys.platform != "linux":
            return 2048 if is_socket else 16384
        if is_socket:
            return 1 << 16
        empty = fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4)) == bytes(4)
        return fcntl.fcntl(descriptor, fcntl.F_GETPIPE_SZ) if empty else select.PIPE_BUF
