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
_mutex = functools.cache(lambda name: win_events.create_mutex(f"winsafe_mp {name}"))


class Turn:
    """In its `with` block, all other threads and processes that ask for this turn wait."""

    def __init__(self, purpose: str, number: int) -> None:
        self._mutex = _mutex(f"{purpose} {number % _MUTEXES}")

    def __enter__(self) -> None:
        try:
            win_events.wait_any([self._mutex], _MOST_MILLISECONDS)
        except BaseException:  # Ctrl-C may come just as the turn does.
            self.__exit__()
            raise

    def __exit__(self, *exception: object) -> None:
        win_events.release_mutex(self._mutex)


def take_turns(file: Any) -> None:
    """Have each write to an open file wait for those of the other processes that take turns."""
    raw = getattr(buffer := getattr(file, "buffer", file), "raw", buffer)
    descriptor, reference = raw.fileno(), weakref.ref(raw)
    my_turn = Turn("append", os.fstat(descriptor).st_ino)

    def write(data: Any) -> int:
        if alive := reference():  # The garbage collector drops the reference before the last flush.
            alive.fileno()  # Raises if it is closed.
        with my_turn:
            return os.write(descriptor, data)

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
