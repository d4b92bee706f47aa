"""Keep the old checkpoint in a file that `open` would have emptied, until that file is first used.

If that use is a listed dump, the dump goes to a stage, which then takes the old file's place. From then on
the file is an ordinary one. Its object is the stock one throughout: only some methods are shadowed meanwhile.
"""

from __future__ import annotations

import functools
import io
import os
import stat
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from .._base import forks
from .known import unemptied
from .names import reachable
from .overwrite import save_whole
from .retry import is_droppable
from .target import rewrite_at_once

T = TypeVar("T")

_USES = ("write", "fileno", "seek", "truncate", "close")  # Of the raw file, which every layer above calls.


def opener_for(stock: Callable[..., Any], path: Any, is_checkpoint: bool) -> Callable[..., Any]:
    """Return the function that is to open `path` for writing."""
    if not os.fsdecode(path).replace("/", "\\").startswith("\\\\."):  # A look at a pipe would connect to it.
        empty_now(path)
        with suppress(OSError, ValueError):  # `open` will say what is wrong, or make the file.
            if is_checkpoint and stat.S_ISREG((old := os.stat(path)).st_mode) and old.st_size:
                return functools.partial(_open, stock)
    return stock


def _open(
    stock: Callable[..., Any],
    file: Any,
    mode: str,
    buffering: int = -1,
    encoding: Any = None,
    errors: Any = None,
    newline: Any = None,
    closefd: bool = True,
    opener: Any = None,
) -> Any:
    arguments = (file, mode, buffering, encoding, errors, newline, closefd)
    if opener or not buffering or is_droppable(os.fspath(file)):
        return stock(*arguments, opener=opener)
    opened = stock(*arguments, lambda path, flags: os.open(path, flags & ~os.O_TRUNC, 0o666))
    unemptied[id(opened)] = Unemptied(opened, reachable(file), newline)
    return opened


def empty_now(path: Any = None) -> None:
    """Empty the file at `path`, or each file, because something else may be about to write to it."""
    for each in list(unemptied.values()):
        if path is None or each.is_at(path):
            each.use("outside")


forks.at_fork(forks.ForkStage.TABLES, before=empty_now)


class Unemptied:
    """An open file that has not been used yet."""

    def __init__(self, file: Any, path: str, newline: str | None) -> None:
        buffer = getattr(file, "buffer", file)
        self._raw, self._descriptor = buffer.raw, file.fileno()
        self._key, self._path, self._newline = id(file), path, newline
        self._status, self._handled = os.fstat(self._descriptor), sys.exc_info()[1]
        self._lock, self._is_ordinary = threading.RLock(), False
        self._cut_off: bytes | None = None  # What a dump had written when it failed.
        self._copy: Any = None  # The file that a dump is writing.
        for name in _USES:
            setattr(self._raw, name, functools.partial(self._call, name))
        # A flush of nothing does not reach the raw file. A strong reference would keep the file open.
        self._file = weakref.ref(file)
        self._shadows = shadows = vars(buffer)
        self._buffer = weakref.ref(buffer, lambda _: shadows.pop("flush", None))
        buffer.flush = self._flush

    def is_at(self, path: Any) -> bool:
        try:
            return os.path.samestat(os.stat(path), self._status)
        except (OSError, TypeError, ValueError):
            return False

    def _call(self, name: str, *args: Any) -> Any:
        with self._lock:
            if self._copy and name == "write":  # The dump itself has called back into the program.
                return getattr(self._copy, "buffer", self._copy).write(*args)
            try:
                self.use(name)
            except OSError:
                if name == "close":
                    self._become_ordinary()
                    self._raw.close()
                raise
        return getattr(type(self._raw), name)(self._raw, *args)

    def _flush(self) -> None:
        if not ((buffer := self._buffer()) and buffer.tell()):  # Or else the raw file is about to be written.
            self.use("flush")
        if buffer:
            type(buffer).flush(buffer)

    def use(self, name: str) -> None:
        """Give the file the content that it would have without us, unless a save was cut off."""
        with self._lock:
            if self._is_ordinary or self._copy:
                return
            error = sys.exc_info()[1]
            is_ctrl_c = isinstance(error, KeyboardInterrupt) and error is not self._handled
            if name in ("flush", "close") and (is_ctrl_c or self._cut_off is not None):
                if name == "close":
                    self._become_ordinary()
                return
            now = os.fstat(self._descriptor)
            is_as_it_was = (now.st_size, now.st_mtime_ns) == (self._status.st_size, self._status.st_mtime_ns)
            # What another process has written since would have come after the emptying.
            if is_as_it_was or name == "write":
                self._empty()
            rest = memoryview(self._cut_off or b"")
            self._become_ordinary()
            while rest:
                rest = rest[os.write(self._descriptor, rest) :]

    def before_exit(self) -> None:
        """Become an ordinary file. Python closes those that are left open when our code is gone."""
        if file := self._file():
            file.flush()
        self.use("close")

    def _empty(self) -> None:
        try:
            os.ftruncate(self._descriptor, 0)
        except OSError:
            if sys.platform != "win32":
                raise
            open(self._path, "w+b").close()  # It is mapped. This waits for that, or says who has it.

    def _become_ordinary(self) -> None:
        self._is_ordinary, self._cut_off, self._handled = True, None, None
        unemptied.pop(self._key, None)
        self._shadows.pop("flush", None)
        for name in _USES:
            vars(self._raw).pop(name, None)

    def dump(self, file: Any, write: Callable[[Any], T]) -> T:
        """Call `write` with a file whose content then becomes that of `file`."""
        if self._file() is None:  # `file` has the id of one that is gone.
            return write(file)
        self._shadows.pop("flush", None)
        file.flush()  # Text that was written earlier is a use.
        with self._lock:
            is_unused = not (self._is_ordinary or self._copy) and self._cut_off is None
            if is_whole := is_unused and self.is_at(self._path):
                self._shadows["flush"] = self._flush
                result = self._dump_whole(file, write)
        if not is_whole:
            self.use("write")
            return write(file)
        file.seek(0, os.SEEK_END)  # So that an encoding with a mark does not repeat it.
        return result

    def _dump_whole(self, file: Any, write: Callable[[Any], T]) -> T:
        results: list[T] = []
        is_text, is_released = hasattr(file, "encoding"), False

        def dump_to(copy: Any, read_back: Callable[[], bytes]) -> None:
            self._copy = copy
            try:
                results.append(write(copy))
            except Exception as error:
                if not isinstance(error, (OSError, MemoryError)):  # The program may go on with this file.
                    copy.flush()
                    self._cut_off = read_back()
                raise
            finally:
                self._copy = None

        def write_copy(path: str) -> None:
            nonlocal is_released
            with open(path, "wb", opener=_ordinary) as copy:
                vars(copy.raw)["name"] = file.name  # gzip stores it.
                if is_text:
                    copy.write(memory.getvalue())
                else:
                    dump_to(copy, Path(path).read_bytes)
            is_released = True
            self._point_at(os.devnull)  # An open file cannot be replaced.

        self._cut_off, memory = b"", io.BytesIO()
        del unemptied[self._key]
        try:
            if is_text:  # It needs less memory than its objects do, and is often tiny.
                text = io.TextIOWrapper(memory, file.encoding, file.errors, self._newline, write_through=True)
                dump_to(text, memory.getvalue)
                if " ".encode(file.encoding) == b" " and rewrite_at_once(self._descriptor, memory.getvalue()):
                    self._become_ordinary()
                    return results[-1]
            save_whole(self._path, write_copy, any_suffix=True)
            return results[-1]
        finally:
            if is_released:
                self._become_ordinary()
                with suppress(FileNotFoundError):  # Another process has deleted it.
                    self._point_at(self._path)
            elif not self._is_ordinary:
                unemptied[self._key] = self

    def _point_at(self, path: str) -> None:
        descriptor = os.open(path, os.O_WRONLY | getattr(os, "O_BINARY", 0))
        try:
            os.lseek(descriptor, 0, os.SEEK_END)
            os.dup2(descriptor, self._descriptor, inheritable=False)
        finally:
            os.close(descriptor)


def _ordinary(path: str, flags: int) -> int:
    return os.open(path, flags, 0o666)
