"""The file through which a child tells its parent how it ended, even from a native crash.

It has no lasting name, so nothing is left behind however either side dies. Four bytes of flags
come first. After them the child appends records (NUL, kind, space, escaped text, newline),
`faulthandler` appends plain text, and the interpreter appends the number of each signal it gets.
"""

from __future__ import annotations

import os
import re
import signal
import sys
import threading

__all__ = ["BLOCKED", "ENDINGS", "HUNG_UP", "INTERRUPT", "LEASE", "REQUEST", "STACK", "TAKEN", "Report"]

LEASE = 0  # The parent changes this byte while it listens, or sets it to TAKEN: it will print.
HUNG_UP = 1  # The parent is exiting, and will never answer.
BLOCKED = 2  # The child is waiting, with no timeout, on a pipe or queue that it was started with.
REQUEST = 3  # On Windows, which has no signals: the parent asks a hanging child for STACK or INTERRUPT.
STACK, INTERRUPT = 1, 2
TAKEN = 255
ENDINGS = ("error", "guard", "hangup", "interrupt", "exit")  # The kinds of record that carry a traceback.

_FLAGS = 4
_RECORD = re.compile(rb"\0(\w+) ([^\n]*)\n")
_NATIVE = re.compile(rb"(Fatal Python error|Windows fatal exception).*", re.DOTALL)
_STACK = re.compile(rb"(Current thread|Thread|Stack) (0x|\().*", re.DOTALL)


class Report:
    def __init__(self, descriptor: int | None, path: str | None = None) -> None:
        self.descriptor, self.path = descriptor, path
        self._lock = threading.RLock()
        self._data = b""
        self.records: list[tuple[str, str]] = []
        self.native = ""  # What `faulthandler` wrote at a crash.
        self.stack = ""  # What it wrote on request.
        self.interrupted = False

    @classmethod
    def create(cls) -> Report:
        import tempfile

        path = None
        if sys.platform == "win32":
            path = os.path.join(tempfile.gettempdir(), f"winsafe_mp-{os.urandom(8).hex()}.tmp")
            descriptor = os.open(path, _SHARED | os.O_CREAT | os.O_EXCL | os.O_SHORT_LIVED)
        else:
            with tempfile.TemporaryFile() as file:
                descriptor = os.dup(file.fileno())
        os.write(descriptor, bytes(_FLAGS))
        return cls(descriptor, path)

    @classmethod
    def join(cls, place: int | str) -> tuple[Report, int]:
        """In the child: return the report, and a descriptor that appends to it."""
        if sys.platform == "win32":
            assert isinstance(place, str)
            return cls(os.open(place, _SHARED)), os.open(place, _SHARED | os.O_APPEND)
        else:
            assert isinstance(place, int)
            os.set_inheritable(place, False)
            os.set_blocking(place, False)  # It means nothing for a file, but `set_wakeup_fd` insists.
            return cls(place), place  # All other access is by offset, so the position stays at the end.

    @staticmethod
    def encode(kind: str, text: str) -> bytes:
        return b"\0%s %s\n" % (kind.encode(), text.encode("unicode_escape"))

    def flag(self, index: int) -> int:
        return (self._read(index, 1) or b"\0")[0]

    def set_flag(self, index: int, value: int) -> None:
        with self._lock:
            if self.descriptor is None:
                return
            if sys.platform == "win32":
                os.lseek(self.descriptor, index, os.SEEK_SET)
                os.write(self.descriptor, bytes([value]))
            else:
                os.pwrite(self.descriptor, bytes([value]), index)

    def refresh(self) -> None:
        with self._lock:
            known = len(self._data)
            while more := self._read(_FLAGS + len(self._data), 1 << 16):
                self._data += more
            if len(self._data) == known:
                return
            found = _RECORD.findall(self._data)
            self.records = [(kind.decode(), text.decode("unicode_escape")) for kind, text in found]
            rest = _RECORD.sub(b"", self._data)
            self.interrupted = signal.SIGINT in rest
            if native := _NATIVE.search(rest):
                self.native = _text(native.group()).partition("\nExtension modules:")[0]
            elif stack := _STACK.search(rest):
                self.stack = _text(stack.group())

    def close(self) -> None:
        with self._lock:
            if self.descriptor is not None:
                os.close(self.descriptor)
                self.descriptor = None

    def close_after_fork(self) -> None:
        self._lock = threading.RLock()  # Its holder, if any, was not copied.
        self.close()

    def _read(self, offset: int, size: int) -> bytes:
        with self._lock:
            if self.descriptor is None:
                return b""
            if sys.platform == "win32":
                os.lseek(self.descriptor, offset, os.SEEK_SET)
                return os.read(self.descriptor, size)
            else:
                return os.pread(self.descriptor, size, offset)


def _text(data: bytes) -> str:
    return data.decode("utf-8", "backslashreplace").replace("\r\n", "\n")


if sys.platform == "win32":
    _SHARED = os.O_RDWR | os.O_BINARY | os.O_TEMPORARY | os.O_NOINHERIT
