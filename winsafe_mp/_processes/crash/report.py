"""The file through which a child tells its parent how it ended, even from a native crash.

It has no lasting name, so nothing is left behind however either side dies. It starts with a few
counters, which only the parent writes. After them come records (NUL, kind, space, escaped text,
newline), and the plain text that `faulthandler` writes.
"""

from __future__ import annotations

import contextlib
import os
import re
import signal
import struct
import sys
import threading

if sys.platform == "win32":
    import msvcrt

    _SHARED = os.O_RDWR | os.O_BINARY | os.O_TEMPORARY | os.O_NOINHERIT
else:
    import fcntl

__all__ = ["COUNTERS", "STACK_SIGNAL", "Report"]

# The parent counts one up to say: I will print your failure; tell me briefly, or in full, what your
# threads wait for; send me your stack; I have appended a record that ends some of your waits.
COUNTERS = ("taken", "brief", "full", "stack", "release")
# Makes a child that holds the GIL write its stack. No program sends a signal of so high a number.
STACK_SIGNAL: int | None = None
if sys.platform == "linux":
    STACK_SIGNAL = signal.SIGRTMAX - 3

_HEADER = struct.Struct(f"<{len(COUNTERS)}I")
_RECORD = re.compile(rb"\0(\w+) ([^\n]*)\n")
_MOST_TEXT = 1 << 18


class Report:
    """One side's view of the file.

    Attributes:
        records: The last text of each kind.
        dumps: The end of what `faulthandler` has written.
        place: In the parent, what the child needs to open the file.
    """

    def __init__(self, descriptor: int | None = None, place: int | str | None = None) -> None:
        self.descriptor, self.place = descriptor, place
        self.records: dict[str, str] = {}
        self.dumps = ""
        self._identity = None if descriptor is None else _identity(descriptor)
        self._lock = threading.RLock()
        self._offset = _HEADER.size

    @classmethod
    def create(cls) -> Report:
        import tempfile

        with contextlib.ExitStack() as on_error:
            if sys.platform == "win32":
                place = os.path.join(tempfile.gettempdir(), f"winsafe_mp-{os.urandom(8).hex()}.tmp")
                descriptor = os.open(place, _SHARED | os.O_CREAT | os.O_EXCL | os.O_SHORT_LIVED)
                on_error.callback(os.close, descriptor)
            else:
                descriptor, path = tempfile.mkstemp(prefix="winsafe_mp-")
                on_error.callback(os.close, descriptor)
                try:
                    place = os.open(path, os.O_RDWR | os.O_APPEND)
                finally:
                    os.unlink(path)
                on_error.callback(os.close, place)
                fcntl.flock(place, fcntl.LOCK_SH)  # See `in_use`.
            os.write(descriptor, bytes(_HEADER.size))
            on_error.pop_all()
        return cls(descriptor, place)

    @classmethod
    def join(cls, place: int | str) -> Report:
        """In the child: open the file under a high number.

        `faulthandler` cannot check a number before it writes. If the program closes all its descriptors,
        the files that it opens next get the low ones.
        """
        if sys.platform == "win32":
            assert isinstance(place, str)
            low, limit = os.open(place, _SHARED | os.O_APPEND), 1024
        else:
            assert isinstance(place, int)
            low, limit = place, os.sysconf("SC_OPEN_MAX")
        top = limit if 0 < limit < 1024 else 1024
        free = next((number for number in range(top - 1, low, -1) if _identity(number) is None), low)
        if free != low:
            os.dup2(low, free, inheritable=False)
            os.close(low)
        return cls(free)

    def usable(self) -> int | None:
        """Return the descriptor, unless the program has closed it: its number may now be another file's."""
        if self.descriptor is not None and _identity(self.descriptor) != self._identity:
            self.descriptor = None
        return self.descriptor

    def append(self, kind: str, text: object = "") -> bool:
        data = b"\0%s %s\n" % (kind.encode(), str(text).encode("unicode_escape"))
        return self._write(data, None)

    def counters(self) -> dict[str, int]:
        return dict(zip(COUNTERS, _HEADER.unpack(self._read(0, _HEADER.size).ljust(_HEADER.size, b"\0"))))  # noqa: B905

    def count_up(self, name: str) -> int:
        with self._lock:
            number = self.counters()[name] + 1
            self._write(struct.pack("<I", number), 4 * COUNTERS.index(name))
        return number

    def refresh(self) -> None:
        with self._lock:
            data = b""
            while more := self._read(self._offset + len(data), 1 << 16):
                data += more
            if (last := data.rfind(b"\0")) > data.rfind(b"\n"):
                data = data[:last]  # A record that is still being written.
            self._offset += len(data)
            for kind, text in _RECORD.findall(data):
                self.records[kind.decode()] = text.decode("unicode_escape")
            if plain := _RECORD.sub(b"", data):
                self.dumps = (self.dumps + plain.decode("ascii", "replace").replace("\r", ""))[-_MOST_TEXT:]

    def in_use(self) -> bool:
        """Once the child has ended: is a process that it forked still alive? Those share its lock."""
        with self._lock:
            if sys.platform != "win32" and (descriptor := self.usable()) is not None:
                try:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    return True
        return False

    def close_place(self) -> None:
        """In the parent, once the child has its copy."""
        place, self.place = self.place, None
        if isinstance(place, int):
            os.close(place)

    def close(self) -> None:
        with self._lock:
            self.close_place()
            if (descriptor := self.usable()) is not None:
                self.descriptor = None
                os.close(descriptor)

    def close_after_fork(self) -> None:
        self._lock = threading.RLock()  # Its holder, if any, was not copied.
        self.close()

    def _write(self, data: bytes, offset: int | None) -> bool:
        with self._lock:
            if (descriptor := self.usable()) is None:
                return False
            if sys.platform != "win32" and offset is not None:
                return os.pwrite(descriptor, data, offset) == len(data)
            os.lseek(descriptor, offset or 0, os.SEEK_END if offset is None else os.SEEK_SET)
            return os.write(descriptor, data) == len(data)

    def _read(self, offset: int, size: int) -> bytes:
        with self._lock:
            if (descriptor := self.usable()) is None:
                return b""
            if sys.platform == "win32":
                os.lseek(descriptor, offset, os.SEEK_SET)
                return os.read(descriptor, size)
            else:
                return os.pread(descriptor, size, offset)


def _identity(descriptor: int) -> object:
    try:
        if sys.platform == "win32":
            return msvcrt.get_osfhandle(descriptor)
        else:
            status = os.fstat(descriptor)
            return status.st_dev, status.st_ino
    except OSError:
        return None
