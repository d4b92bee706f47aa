"""Let processes append to one file on Windows, where the C runtime first seeks and then writes."""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import functools
import io
import os
import weakref
from typing import Any

from .._win32 import win_events, win_files

_MUTEXES = 64  # Files share so many, which bounds the handles that a process keeps.
_MOST_MILLISECONDS = 10_000  # Past that, the process whose turn it is must be suspended.
_mutex = functools.cache(lambda number: win_events.create_mutex(f"winsafe_mp append {number}"))


def take_turns(file: Any) -> None:
    """Have each write to an open file wait for those of the other processes that take turns."""
    raw = getattr(buffer := getattr(file, "buffer", file), "raw", buffer)
    descriptor, reference = raw.fileno(), weakref.ref(raw)
    mutex = _mutex(os.fstat(descriptor).st_ino % _MUTEXES)

    def write(data: Any) -> int:
        if alive := reference():  # The garbage collector drops the reference before the last flush.
            alive.fileno()  # Raises if it is closed.
        try:
            win_events.wait_any([mutex], _MOST_MILLISECONDS)
            return os.write(descriptor, data)
        finally:
            win_events.release_mutex(mutex)

    raw.write = write


class OpenedLate(io.RawIOBase):
    """A file for appending that is opened at its first write. An open one would block a log's rotation."""

    def __init__(self, path: str, name: object) -> None:
        self._path, self.name, self.mode = path, name, "ab"
        self._file: io.FileIO | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return OpenedLate, (self._path, self.name)

    def _opened(self) -> io.FileIO:
        if self.closed:
            raise ValueError("I/O operation on closed file")
        if self._file is None:
            self._file = io.FileIO(win_files.open_for_append(self._path), "a")
            take_turns(self._file)
        return self._file

    def write(self, data: Any) -> int:
        return self._opened().write(data)

    def fileno(self) -> int:
        return self._opened().fileno()

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        """Return the size: whatever the position, a write goes to the end."""
        if self._file:
            return self._file.seek(0, os.SEEK_END)
        return os.path.getsize(self._path) if os.path.exists(self._path) else 0

    def truncate(self, size: int | None = None) -> int:
        os.truncate(self._path, size := self.tell() if size is None else size)
        return size

    def writable(self) -> bool:
        return True

    seekable = writable

    def close(self) -> None:
        super().close()
        if self._file:
            self._file.close()
