"""The file through which a child tells its parent how it ended, even from a native crash.

It has no lasting name, so nothing is left behind however either side dies. It starts with a few
counters, which only the parent writes. After them come records (NUL, then kind, number and a marshalled
value in hex with spaces between, then a newline), and the plain text that `faulthandler` writes.
"""

from __future__ import annotations

import contextlib
import enum
import marshal
import os
import re
import signal
import struct
import sys
import threading
from typing import Any

from .._base.descriptors import identity, move_high
from .._base.machine import temp_folder

if sys.platform == "win32":
    _SHARED = os.O_RDWR | os.O_BINARY | os.O_TEMPORARY | os.O_SHORT_LIVED
else:
    import fcntl

    _SHARED = os.O_RDWR


class Question(enum.Enum):
    """What the parent asks of a child, by raising a counter. The answer is an entry of the same kind."""

    SILENCE = "do not print your failure, since I will"
    THREADS = "what do your threads do just now?"
    THREADS_AFTER_RETRY = "the same, once each blocked call has tried again"
    STACK = "where are your threads?"
    DELIVERY = "read what you have asked for"
    RELEASE = "end the waits that my record of this kind lists"


class Ending(enum.Enum):
    """How a child has failed. The record holds the traceback."""

    ERROR = "an uncaught exception"
    NO_GUARD = "its import of the script tried to start a process"
    PIPE_CLOSED = "the parent's end of its pipe was closed"
    INTERRUPT = "Ctrl-C"
    EXIT = "sys.exit() with a code other than 0"
    RELEASED = "the parent ended a wait of its that was hopeless"


class Notice(enum.Enum):
    """What else a child tells its parent."""

    LISTENING = "it answers questions, and can be woken at this address"
    RUNNING = "it has begun to run its target, after imports of this many seconds"
    IMPORTS = "what it has imported"
    PRINTED = "it has printed its failure, to this screen"
    ADVICE = "what may mend its failure"
    REQUEST = "it lacks something of the script's; the number counts its requests"
    NOTE = "a warning for the user; the number tells one from another"
    CLOSED = "it has closed the end whose token is the number"
    PASSED = "it has passed that end on to another process"
    SIGNALLED = "it sends this signal to the process whose id is the number"
    KEEPS_ROWS = "it has kept rows beside the held file at this path"
    FAILURES = "so many of its own workers, and of theirs, have failed"


Kind = Question | Ending | Notice

# Makes a child that holds the GIL write its stack. No program sends a signal of so high a number.
STACK_SIGNAL: int | None = None
if sys.platform == "linux":
    STACK_SIGNAL = signal.SIGRTMAX - 3

_KINDS: dict[bytes, Kind] = {
    each.name.encode(): each for kinds in (Question, Ending, Notice) for each in kinds
}
_OFFSETS = {question: 4 * index for index, question in enumerate(Question)}
_HEADER = struct.Struct(f"<{len(Question)}I")
_RECORD = rb"\0(\w+) (\d+) ([0-9a-f]*)\n"
_MOST_TEXT = 1 << 18


class Report:
    """The parent's or the child's handle on the report file.

    Attributes:
        records: The last value of each kind and number.
        dumps: The end of what `faulthandler` has written.
        place: In the parent, what the child needs to open the file.
    """

    def __init__(self, descriptor: int | None = None, place: int | str | None = None) -> None:
        self.descriptor, self.place = descriptor, place
        self.records: dict[tuple[Kind, int], Any] = {}
        self.dumps = ""
        self._identity = None if descriptor is None else identity(descriptor)
        self._lock = threading.RLock()
        self._offset = _HEADER.size

    @classmethod
    def create(cls) -> Report:
        place: int | str
        descriptor, place = new_file()
        with contextlib.ExitStack() as on_error:
            on_error.callback(os.close, descriptor)
            if sys.platform != "win32":
                place = open_once(place, os.O_APPEND)
                on_error.callback(os.close, place)
                fcntl.flock(place, fcntl.LOCK_SH)  # See `in_use`.
            os.write(descriptor, bytes(_HEADER.size))
            on_error.pop_all()
        return cls(descriptor, place)

    @classmethod
    def join(cls, place: int | str) -> Report:
        """In the child: open the file."""
        if sys.platform == "win32":
            place = open_once(str(place), os.O_APPEND)
        return cls(move_high(int(place)))

    def usable(self) -> int | None:
        """Return the descriptor, unless the program has closed it: its number may now be another file's."""
        if self.descriptor is not None and identity(self.descriptor) != self._identity:
            self.descriptor = None
        return self.descriptor

    def append(self, kind: Kind, value: Any = "", number: int = 0) -> bool:
        data = b"\0%s %d %s\n" % (kind.name.encode(), number, marshal.dumps(value, 2).hex().encode())
        return self._write(data, None)

    def value(self, kind: Kind) -> Any:
        return self.records.get((kind, 0), "")

    def counters(self) -> dict[Question, int]:
        numbers = _HEADER.unpack(self._read(0, _HEADER.size).ljust(_HEADER.size, b"\0"))
        return dict(zip(_OFFSETS, numbers, strict=True))

    def count_up(self, question: Question) -> int:
        with self._lock:
            number = self.counters()[question] + 1
            self._write(struct.pack("<I", number), _OFFSETS[question])
        return number

    def refresh(self) -> None:
        with self._lock:
            data = b""
            while more := self._read(self._offset + len(data), 1 << 16):
                data += more
            if (last := data.rfind(b"\0")) > data.rfind(b"\n"):
                data = data[:last]  # A record that is still being written.
            self._offset += len(data)
            for kind, number, value in re.findall(_RECORD, data):
                self.records[_KINDS[kind], int(number)] = marshal.loads(bytes.fromhex(value.decode()))
            if plain := re.sub(_RECORD, b"", data):
                self.dumps = (self.dumps + plain.decode("ascii", "replace").replace("\r", ""))[-_MOST_TEXT:]

    def in_use(self) -> bool:
        """After the child's end: does a process that it forked live on? That keeps the file locked."""
        with self._lock:
            if sys.platform != "win32" and (descriptor := self.usable()) is not None:
                try:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    return True
        return False

    def close_place(self) -> None:
        """In the parent: close the descriptor that was opened for the child, once that has its copy."""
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
        self._lock = threading.RLock()  # A thread that held the old lock does not exist in the fork.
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


def new_file() -> tuple[int, str]:
    """Return the descriptor and the path of a temporary file that `open_once` can open."""
    path = os.path.join(temp_folder(), f"winsafe_mp-{os.urandom(8).hex()}.tmp")
    return os.open(path, _SHARED | os.O_CREAT | os.O_EXCL, 0o600), path


def open_once(path: str, flags: int = 0) -> int:
    """Open a file from `new_file` by its path, once. It is deleted when its last descriptor is closed."""
    try:
        return os.open(path, _SHARED | flags)
    finally:
        if sys.platform != "win32":
            os.unlink(path)
