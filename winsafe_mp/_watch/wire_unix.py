"""`wire` on Linux and macOS, by polling. The descriptor's blocking mode is left as it is."""

from __future__ import annotations

import sys

assert sys.platform != "win32"

import errno
import fcntl
import io
import os
import select
import stat
import struct
import termios
from collections.abc import Callable
from typing import Any

from .wire import BROKEN, BaseWire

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


class Wire(BaseWire):
    _winsafe_in: Callable[[float], list[tuple[int, int]]]

    _winsafe_no_wait = _NO_WAIT  # The flag for calls that must not block. Zero once it is refused.
    _winsafe_polls = 0  # Reads left that poll first. After an empty read, the next are likely empty too.

    def _winsafe_did_nothing(self, error: Exception) -> int:
        """Handle the error of a non-blocking read or write: return 0 for the bytes moved, or raise it."""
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
                sent = (flag := self._winsafe_no_wait) and os.pwritev(self._handle, (header, buf), -1, flag)
            except _FAILURES as error:
                sent = self._winsafe_did_nothing(error)
            if sent < len(header) + size:
                for part in [header + buf] if size <= 16384 else [header, buf]:
                    self._winsafe_write(memoryview(part)[sent:])
                    sent = max(sent - len(part), 0)
        except BROKEN as error:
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
            if isinstance(error, BROKEN) or error.errno is None:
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
