"""Keep a worker's import of the program's own code from changing the outside world.

The parent has run those lines already. Run again, they would empty its log, its results and its memmap.
What a library does in its own import, such as writing a cache, is left alone.
"""

from __future__ import annotations

import atexit
import builtins
import functools
import io
import os
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import ExitStack, suppress
from types import FrameType, ModuleType
from typing import Any

from .._base import log
from .._base.import_hook import when_imported
from .._base.machine import temp_folder
from .._base.own_code import is_own
from .._base.patching import can_redirect, redirect

_MOST_COPIED = 1 << 26  # A larger file that is opened for an update reads as zeros.
_WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC

# Functions that open a file in native code: module, name, and the position and keyword of the path.
_NATIVE_WRITERS = (
    ("torch.serialization", "save", 1, "f"),
    ("torch.jit._serialization", "save", 1, "f"),
    ("safetensors", "serialize_file", 1, "filename"),
    ("h5py._hl.files", "File.__init__", 1, "name"),
    ("cv2", "imwrite", 0, "filename"),
    ("cv2", "VideoWriter.__init__", 1, "filename"),
    ("sqlite3", "connect", 0, "database"),
)


class ReadOnly:
    """In its `with` blocks, a file that is opened for writing is a scratch file, and output is dropped.

    Attributes:
        on_scratch_files: The native objects that were opened on one, and so are of no use afterwards.
    """

    def __init__(self) -> None:
        self.on_scratch_files: list[object] = []
        self._scratch: dict[str, str] = {}  # By the real path.
        self._files: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()  # With the real paths.
        self._new_folders: list[str] = []
        self._folder = ""
        self._temp = temp_folder()
        self._undo: ExitStack | None = None
        self._bypassing: set[int] = set()  # The threads that ran before, and those inside this class.
        for row in _NATIVE_WRITERS:
            when_imported(row[0], functools.partial(self._intercept_writer, *row[1:]))

    def __enter__(self) -> None:
        self._undo, self._bypassing = ExitStack(), set(sys._current_frames()) - {threading.get_ident()}
        self._outermost: FrameType | None = sys._getframe(1)
        table: dict[str, Callable[..., Any]] = {
            **dict.fromkeys(("remove", "unlink", "rmdir"), self._remove),
            **dict.fromkeys(("rename", "replace"), self._rename),
            **dict.fromkeys(("link", "symlink", "chmod", "utime", "truncate"), _nothing),
            **dict.fromkeys(("stat", "lstat"), self._read),
            "open": self._os_open,
            "mkdir": self._mkdir,
            "system": self._start_program,
        }
        # The `pathlib` of Python 3.10, `bz2` and `tarfile` keep references of their own.
        accessor = getattr(sys.modules.get("pathlib"), "_NormalAccessor", None)
        for name, ours in table.items():
            self._intercept(os, name, ours)
            self._intercept(accessor, name, self._open if name == "open" else ours)
        for module, name in (("bz2", "_builtin_open"), ("tarfile", "bltn_open")):
            self._intercept(sys.modules.get(module), name, self._open)
        self._intercept(os, "dup2", _duplicate)
        self._intercept(builtins, "open", self._open)
        self._intercept(io, "open", self._open)
        self._intercept(sys.modules.get("_winapi"), "CopyFile2", self._copy)
        self._intercept(subprocess.Popen, "_execute_child", self._start_program)
        # A fork never runs the exit hooks that it inherits.
        self._intercept(atexit, "register", lambda stock, function, *args, **kwargs: function)
        for stream in (sys.__stdout__, sys.__stderr__, sys.stdout, sys.stderr):
            self._drop_output(stream)

    def __exit__(self, *exception: object) -> None:
        undo, self._undo, self._outermost = self._undo, None, None
        assert undo is not None
        undo.close()

    def finish(self) -> None:
        """Point the files that are still in use, as by a library's logger, at the real ones. Clear up."""
        for file, path in list(self._files.items()):
            if not file.closed and not file.readable() and os.path.isfile(path):
                with suppress(OSError), open(path, "ab") as real:  # The parent could write to it, so we can.
                    file.flush()
                    os.dup2(real.fileno(), file.fileno(), inheritable=False)
        for folder in reversed(self._new_folders):
            with suppress(OSError):  # Something has been put in it.
                os.rmdir(folder)
        if self._folder:
            from .._files import temps

            temps.discard(self._folder)
            atexit.register(temps.discard, self._folder)  # Windows removes no file that is open.

    # Choosing between our version of a function and the stock one

    def _intercept(self, owner: Any, name: str, ours: Callable[..., Any]) -> None:
        """Until the end of the `with` block, have own code's calls of `owner.name` go to `ours`."""
        if self._undo is not None and hasattr(owner, name) and hasattr(owner, "__dict__"):
            stock, before = getattr(owner, name), vars(owner).get(name)
            if type(before) is _Interceptor:
                return
            interceptor: Any = _Interceptor(self, ours, stock)
            if isinstance(owner, type) and hasattr(stock, "__get__"):
                interceptor = functools.partialmethod(interceptor)
            with suppress(TypeError):  # A native class that cannot be changed.
                setattr(owner, name, interceptor)
                self._undo.callback(_put_back, owner, name, interceptor, before)

    def _drop_output(self, stream: Any) -> None:
        """Drop what is written. Programs wrap their streams anew, which must not close the worker's."""
        buffer = getattr(stream, "buffer", None)
        for each in (stream, buffer):
            self._intercept(each, "write", lambda stock, text: len(text))
            self._intercept(each, "close", _nothing)
        self._intercept(stream, "detach", lambda stock: buffer)

    def _intercept_writer(self, target: str, position: int, keyword: str, module: ModuleType) -> None:
        *path, name = target.split(".")
        owner = functools.reduce(getattr, path, module)
        ours = functools.partial(self._write_natively, position, keyword)

        if self._undo is not None and owner is module and can_redirect(getattr(owner, name, None)):
            # The function itself is changed, since programs call it by another name, as `torch.save`.
            redirect(getattr(owner, name), functools.partial(_Interceptor, self, ours))
        else:
            self._intercept(owner, name, ours)

    def call(self, ours: Callable[..., Any], stock: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        me = threading.get_ident()
        if self._undo is None or me in self._bypassing or not self._is_for_own_code():
            return stock(*args, **kwargs)
        self._bypassing.add(me)
        try:
            return ours(stock, *args, **kwargs)
        finally:
            self._bypassing.discard(me)

    def _is_for_own_code(self) -> bool:
        """Not if the innermost import that is running is a library's, nor for our own log."""
        frame: FrameType | None = sys._getframe(1)
        while frame and frame is not self._outermost:
            scope = frame.f_globals
            if scope is vars(log):
                return False
            if frame.f_code.co_name == "<module>" and "__file__" in scope:
                return is_own(str(scope.get("__name__")), os.path.abspath(str(scope["__file__"])))
            frame = frame.f_back
        return True

    # Our versions. Each is given the stock function, and then its arguments.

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
            scratch = self._scratch[real] = os.path.join(
                self._folder, temps.new_name(os.path.splitext(real)[1])
            )
            if keep_content and os.path.exists(real):
                if (size := os.path.getsize(real)) <= _MOST_COPIED:
                    shutil.copyfile(real, scratch)
                else:
                    with open(scratch, "wb") as file:
                        file.truncate(size)
        return self._scratch[real]

    def _read(self, stock: Callable[..., Any], path: Any, *args: Any, **kwargs: Any) -> Any:
        return stock(self._scratch.get(_real_path(path) or "", path), *args, **kwargs)

    def _open(self, stock: Callable[..., Any], file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("opener") or len(args) > 5:
            self._bypassing.discard(threading.get_ident())  # The opener's `os.open` is to come back here.
            return stock(file, mode, *args, **kwargs)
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

    def _write_natively(
        self, position: int, keyword: str, stock: Callable[..., Any], *args: Any, **kwargs: Any
    ) -> Any:
        given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
        place = keyword if keyword in given else position
        only_reads = keyword == "name" and given.get("mode", given.get(2, "r")) == "r"  # h5py's.
        path = given.get(place)
        if only_reads or _real_path(path) is None or str(path).startswith((":memory:", "file:")):
            return stock(*args, **kwargs)
        given[place] = self._scratch_for(path, keep_content=keyword in ("name", "database"))
        args = tuple(given.pop(index) for index in range(len(args)))
        result = stock(*args, **given)
        self.on_scratch_files.append(args[0] if stock.__name__ == "__init__" else result)
        return result

    def _copy(self, stock: Callable[..., Any], source: str, target: str, *args: Any) -> None:
        import shutil

        self._read(shutil.copyfile, source, self._scratch_for(target, keep_content=False))

    def _remove(self, stock: Callable[..., None], path: Any, **options: Any) -> None:
        if scratch := self._scratch.pop(_real_path(path) or "", None):
            with suppress(OSError):  # It goes with its folder.
                os.remove(scratch)

    def _rename(self, stock: Callable[..., None], src: Any, dst: Any, **options: Any) -> None:
        if scratch := self._scratch.pop(_real_path(src) or "", None):
            self._scratch[_real_path(dst) or ""] = scratch

    def _mkdir(self, stock: Callable[..., None], path: Any, *args: Any, **kwargs: Any) -> None:
        with suppress(FileExistsError):  # The parent made it, or another worker.
            stock(path, *args, **kwargs)
            self._new_folders.append(os.path.abspath(path))

    def _start_program(self, stock: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        frame: Any = sys._getframe()
        while str(frame.f_globals.get("__name__")).partition(".")[0] in (
            "winsafe_mp",
            "subprocess",
            "os",
            "functools",
        ):
            frame = frame.f_back
        if is_own(str(frame.f_globals.get("__name__")), frame.f_globals.get("__file__")):
            log.tell_parent(
                f"each worker imports your code, and so starts again the program of line {frame.f_lineno} in "
                f'{frame.f_code.co_filename}. To start it once, move that under `if __name__ == "__main__":`.'
            )
        return stock(*args, **kwargs)


class _Interceptor:
    """Takes the place of a built-in function, so it does not bind as a method."""

    def __init__(self, world: ReadOnly, ours: Callable[..., Any], stock: Callable[..., Any]) -> None:
        self._call = functools.partial(world.call, ours, stock)
        functools.update_wrapper(self, stock, updated=())

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)


def _put_back(owner: object, name: str, interceptor: object, before: object) -> None:
    if vars(owner).get(name) is interceptor:  # Else the program has put its own there.
        delattr(owner, name) if before is None else setattr(owner, name, before)


def _duplicate(stock: Callable[..., Any], fd: int, fd2: int, *args: Any, **kwargs: Any) -> Any:
    """A worker inherits its output from the parent, which has redirected it already."""
    return fd2 if fd2 in (1, 2) else stock(fd, fd2, *args, **kwargs)


def _nothing(*args: object, **kwargs: object) -> None:
    pass


def _real_path(path: object) -> str | None:
    is_path = isinstance(path, (str, bytes, os.PathLike))
    return os.path.normcase(os.path.abspath(os.fsdecode(path))) if is_path else None  # type: ignore[arg-type]
