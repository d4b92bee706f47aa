"""Keep a worker's import of the program's own code from changing files or printing.

The parent has run those lines already. Run again, they would empty its log, its results and its memmap.
What a library does in its own import, such as writing a cache, is left alone.
"""

from __future__ import annotations

import atexit
import builtins
import functools
import io
import os
import sys
import weakref
from collections.abc import Callable, Container
from contextlib import suppress
from typing import Any

from .._base.machine import temp_folder
from .._files.writers import WRITERS, Writer
from .effects import WRITE, Stop, answering
from .interception import Interception

_MOST_COPIED = 1 << 26  # A larger file that is opened for an update stops the import.
_WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_nothing = answering(None)


class ReadOnly(Interception):
    """In its `with` blocks, a file that is opened for writing is a scratch file, and output is dropped.

    Attributes:
        on_scratch_files: Native objects that were opened on a scratch file, and so are of no use afterwards.
    """

    def __init__(self, copied: Container[str]) -> None:
        super().__init__(copied)
        self.on_scratch_files: list[object] = []
        self._scratch: dict[str, str] = {}  # By a real file's path: that of its scratch file.
        self._files: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()  # With the real paths.
        self._new_folders: list[str] = []
        self._folder = ""
        self._temp = temp_folder()

    def _intercept_all(self) -> None:
        super()._intercept_all()
        for writer in (each for each in WRITERS if each.native):
            write = functools.partial(self._write_natively, writer)
            # A library that opens a database by another name may keep it open, and needs the real one.
            how = {"aliased": writer.module.startswith("torch."), "one_name": writer.updates}
            self.intercept_in(writer.module, writer.name, write, **how)
        table: dict[str, Callable[..., Any]] = {
            **dict.fromkeys(("remove", "unlink", "rmdir"), self._remove),
            **dict.fromkeys(("rename", "replace"), self._rename),
            **dict.fromkeys(("link", "symlink", "chmod", "utime", "truncate"), _nothing),
            **dict.fromkeys(("stat", "lstat"), self._read),
            "open": self._os_open,
            "mkdir": self._mkdir,
        }
        # The `pathlib` of Python 3.10 keeps references of its own.
        accessor = getattr(sys.modules.get("pathlib"), "_NormalAccessor", None)
        for name, ours in table.items():
            self.intercept(os, name, ours)
            self.intercept(accessor, name, self._open if name == "open" else ours)
        self.intercept(os, "dup2", _duplicate)
        self.intercept(builtins, "open", self._open)
        self.intercept(io, "open", self._open)
        self.intercept(sys.modules.get("_winapi"), "CopyFile2", self._copy)
        for stream in (sys.__stdout__, sys.__stderr__, sys.stdout, sys.stderr):
            self._drop_output(stream)

    def drop_native_files(self) -> None:
        """Drop `on_scratch_files`. If a library keeps a database, a write to it must fail, not be lost."""
        if sqlite := sys.modules.get("sqlite3"):
            for each in (each for each in self.on_scratch_files if isinstance(each, sqlite.Connection)):
                with suppress(sqlite.ProgrammingError):  # It is closed, or another thread's.
                    each.execute("PRAGMA query_only = ON")
        self.on_scratch_files.clear()

    def finish(self) -> None:
        """Redirect scratch files still in use, as by a logger, to the real ones. Delete the others."""
        for file, path in list(self._files.items()):
            if not file.closed and not file.readable() and os.path.isfile(path):
                with suppress(OSError), open(path, "ab") as real:  # The parent could write to it, so we can.
                    file.flush()
                    os.dup2(real.fileno(), file.fileno(), inheritable=False)
                    if sys.platform == "win32":
                        from .._files.appends import take_turns

                        take_turns(file)
        for folder in reversed(self._new_folders):
            with suppress(OSError):  # Something has been put in it.
                os.rmdir(folder)
        if self._folder:
            from .._files import temps

            temps.discard(self._folder)
            atexit.register(temps.discard, self._folder)  # Windows removes no file that is open.

    def _drop_output(self, stream: Any) -> None:
        """Drop what is written to `stream`, and keep it open: a program may wrap its buffer anew."""
        buffer = getattr(stream, "buffer", None)
        for each in (stream, buffer):
            self.intercept(each, "write", lambda stock, text: len(text))
            self.intercept(each, "close", _nothing)
        self.intercept(stream, "detach", lambda stock: buffer)

    def _scratch_for(self, path: Any, *, keep_content: bool) -> Any:
        real = _real_path(path)
        if real is None or (os.path.exists(real) and not os.path.isfile(real)):
            return path  # A descriptor or a device.
        if real not in self._scratch:
            import shutil

            from .._files import temps

            if not self._folder:
                temps.sweep(self._temp)
                self._folder = os.path.join(self._temp, temps.new_name(".tmp"))
                temps.make_folder(self._folder)
            scratch = os.path.join(self._folder, temps.new_name(os.path.splitext(real)[1]))
            if keep_content and os.path.exists(real):
                if os.path.getsize(real) > _MOST_COPIED:
                    raise Stop(WRITE)
                shutil.copyfile(real, scratch)
            self._scratch[real] = scratch
        return self._scratch[real]

    def _read(self, stock: Callable[..., Any], path: Any, *args: Any, **kwargs: Any) -> Any:
        return stock(self._scratch.get(_real_path(path) or "", path), *args, **kwargs)

    def _open(self, stock: Callable[..., Any], file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        if opener := kwargs.get("opener") or (args[5:] and args[5]):
            kwargs["opener"] = self.intercepting_again()(opener)  # It calls `os.open`.
            return stock(file, mode, *args[:5], **kwargs)
        if type(file) is int and file in (1, 2):
            opened = stock(file, mode, *args[:4], **{**kwargs, "closefd": False})
            self._drop_output(opened)
            return opened
        if set(mode).isdisjoint("wax+"):
            return self._read(stock, file, mode, *args, **kwargs)
        scratch = self._scratch_for(file, keep_content="r" in mode or ("a" in mode and "+" in mode))
        opened = stock(scratch, mode, *args, **kwargs)
        if scratch is not file:
            getattr(getattr(opened, "buffer", opened), "raw", opened).name = os.fspath(file)
            self._files[opened] = _real_path(file) or ""
        return opened

    def _os_open(self, stock: Callable[..., int], path: Any, flags: int, *args: Any, **kwargs: Any) -> Any:
        if not flags & _WRITES:
            return self._read(stock, path, flags, *args, **kwargs)
        keep_content = not flags & (os.O_TRUNC | os.O_EXCL)
        return stock(self._scratch_for(path, keep_content=keep_content), flags, *args, **kwargs)

    def _write_natively(self, writer: Writer, stock: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        path, mode = writer.path_in(args, kwargs), args[2] if args[2:] else kwargs.get("mode", "r")
        only_reads = writer.module.startswith("h5py") and mode == "r"
        if only_reads or _real_path(path) is None or str(path).startswith((":memory:", "file:")):
            return stock(*args, **kwargs)
        result = writer.call_with(self._scratch_for(path, keep_content=writer.updates), stock, args, kwargs)
        self.on_scratch_files.append(args[0] if writer.name.endswith("__init__") else result)
        return result

    def _copy(self, stock: Callable[..., Any], source: str, target: str, *args: Any) -> None:
        import shutil

        self._read(shutil.copyfile, source, self._scratch_for(target, keep_content=False))

    def _remove(self, stock: Callable[..., None], path: Any, **options: Any) -> None:
        if scratch := self._scratch.pop(_real_path(path) or "", None):
            with suppress(OSError):  # If this fails, it is removed with the scratch folder.
                os.remove(scratch)

    def _rename(self, stock: Callable[..., None], src: Any, dst: Any, **options: Any) -> None:
        if scratch := self._scratch.pop(_real_path(src) or "", None):
            self._scratch[_real_path(dst) or ""] = scratch

    def _mkdir(self, stock: Callable[..., None], path: Any, *args: Any, **kwargs: Any) -> None:
        with suppress(FileExistsError):  # The parent made it, or another worker.
            stock(path, *args, **kwargs)
            self._new_folders.append(os.path.abspath(path))


def _duplicate(stock: Callable[..., Any], fd: int, fd2: int, *args: Any, **kwargs: Any) -> Any:
    """Be `os.dup2`, but skip stdout and stderr: the worker inherits them redirected already."""
    return fd2 if fd2 in (1, 2) else stock(fd, fd2, *args, **kwargs)


def _real_path(path: object) -> str | None:
    is_path = isinstance(path, (str, bytes, os.PathLike))
    return os.path.normcase(os.path.abspath(os.fsdecode(path))) if is_path else None  # type: ignore[arg-type]
