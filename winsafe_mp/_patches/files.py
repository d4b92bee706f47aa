"""The table of the standard library's file functions that `install()` replaces, on Windows only.

A replacement calls the stock function, and does more only if that fails. Then a function below,
with the same parameters, says what the call means: whether to wait, what to drop, and what to advise.
"""

from __future__ import annotations

import errno
import functools
import io
import os
import pkgutil
import re
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from .._base import log
from .._base.machine import temp_folder
from .._files import clean_up, retry, temps
from .._files.classify import ACCESS_DENIED, Cause, Diagnosis, Judge, diagnose, diagnose_deletion
from .._files.hints import LOST_BLOCK, add_hint, hint_for_path, hint_for_rename
from .._files.names import plain
from .._files.waiting import wait_or_drop

if sys.platform == "win32":
    from .._win32 import win_files


class _Meaning(NamedTuple):
    hint: Callable[[OSError], str | None] = lambda error: None
    waits: bool = True
    # The file that the call changes, and what to do in its place if that file is droppable.
    # A deletion names none: its caller would believe that the file is gone.
    written: Any = None
    drop: Callable[[], Any] = lambda: None
    judge: Judge = diagnose


def _open(file: Any, mode: str = "r", *more: Any, **options: Any) -> _Meaning:
    overwrites = "w" in mode or "a" in mode
    has_opener = options.get("opener") or len(more) > 5  # It may do anything, so it is not ours to repeat.
    return _Meaning(
        functools.partial(hint_for_path, path=file, creating=overwrites or "x" in mode),
        waits=not has_opener,
        written=file if overwrites and not has_opener else None,
        drop=lambda: open(file, mode, *more, **{**options, "opener": _scratch_file}),
    )


def _os_open(path: Any, flags: int, mode: int = 0o777, **options: Any) -> _Meaning:
    return _Meaning(
        functools.partial(hint_for_path, path=path, creating=bool(flags & os.O_CREAT)),
        waits=not flags & os.O_EXCL,  # Lock files and `tempfile` take a refusal as their answer.
        written=path if flags & (os.O_WRONLY | os.O_TRUNC | os.O_APPEND) else None,
        drop=lambda: _scratch_file(path, flags),
    )


def _rename(src: Any, dst: Any, **options: Any) -> _Meaning:
    source, target = os.fsdecode(src), os.fsdecode(dst)

    def drop() -> None:
        if os.path.isdir(source):
            raise IsADirectoryError(f"{source} is a folder, and its droppable target is held.")
        temps.discard(source)

    return _Meaning(lambda error: hint_for_rename(error, source, target), written=target, drop=drop)


def _remove(path: Any, **options: Any) -> _Meaning:
    return _Meaning(judge=diagnose_deletion)


def _mkdir(path: Any, mode: int = 0o777, **options: Any) -> _Meaning:
    return _Meaning(functools.partial(hint_for_path, path=path, creating=True, folder=True), waits=False)


def _copy(existing_file_name: str, new_file_name: str, *more: Any, **options: Any) -> _Meaning:
    def judge(error: OSError) -> Diagnosis:
        diagnosis = diagnose(error)._replace(path=new_file_name, unlinking=False)  # The error names no file.
        if diagnosis.code == ACCESS_DENIED:  # `shutil.copy2` then tries `open()`.
            return diagnosis._replace(cause=Cause.PERMANENT)
        return diagnosis._replace(path=existing_file_name) if _unreadable(existing_file_name) else diagnosis

    return _Meaning(written=None if _unreadable(existing_file_name) else new_file_name, judge=judge)


def _attach_to_block(*arguments: Any) -> _Meaning:
    return _Meaning(lambda error: LOST_BLOCK if error.errno == errno.ENOENT else None, waits=False)


_TABLE: dict[str, Callable[..., _Meaning]] = {
    "io.open": _open,
    "builtins.open": _open,
    "os.open": _os_open,
    "os.replace": _rename,
    "os.rename": _rename,
    "os.remove": _remove,
    "os.unlink": _remove,
    "os.mkdir": _mkdir,
    "_winapi.OpenFileMapping": _attach_to_block,  # `SharedMemory` attaches through it.
}
if sys.version_info >= (3, 12):
    _TABLE["_winapi.CopyFile2"] = _copy  # `shutil.copy2`, `move` and `copytree` copy through it.
if sys.version_info < (3, 11):  # This pathlib keeps its own references.
    _TABLE |= {
        "pathlib._NormalAccessor.open": _open,
        "pathlib._NormalAccessor.replace": _rename,
        "pathlib._NormalAccessor.rename": _rename,
        "pathlib._NormalAccessor.unlink": _remove,
        "pathlib._NormalAccessor.mkdir": _mkdir,
    }

TARGETS = tuple(_TABLE) if sys.platform == "win32" else ()

_warned_of_stream: list[bool] = []
_replacements: dict[object, _Retrying] = {}  # By stock function, so that `open is io.open` stays true.


def protect() -> None:
    if _replacements:
        return
    if io.open.__module__ == "io":
        io.open.__module__ = "_io"  # Before 3.12. An earlier alias must still pickle.
    for target in TARGETS:
        home, _, name = target.rpartition(".")
        owner = pkgutil.resolve_name(home)
        stock = getattr(owner, name, None)
        if stock is not None:
            ours = stock if isinstance(stock, _Retrying) else _Retrying(stock, target)
            setattr(owner, name, _replacements.setdefault(stock, ours))


def default_to_utf8() -> None:
    """Have text files be UTF-8 unless an encoding is given, as on Linux."""
    for ours in _replacements.values():
        if ours._meaning is _open:
            ours.__wrapped__ = _with_utf8(ours.__wrapped__)
    vars(io)["text_encoding"] = lambda encoding, stacklevel=2: "utf-8" if encoding is None else encoding


def _with_utf8(stock: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(stock)
    def open(
        file: Any, mode: str = "r", buffering: int = -1, encoding: Any = None, *more: Any, **options: Any
    ) -> Any:
        is_default = encoding is None and isinstance(mode, str) and "b" not in mode
        return stock(file, mode, buffering, "utf-8" if is_default else encoding, *more, **options)

    return open


def _warn_of_stream(path: str | None) -> None:
    """NTFS takes "12:30.png" for a hidden stream of the file "12", and gives no error."""
    stream = re.split(r"[\\/]", os.path.splitdrive(plain(path or ""))[1])[-1].partition(":")[2]
    if stream and not stream.endswith(("Zone.Identifier", "$DATA")) and not _warned_of_stream:
        _warned_of_stream.append(True)
        log.tell_parent(
            f"{path!r} has a colon (':'), so Windows hides its data in a stream of another file, and a copy "
            "or a sync loses it. Pass the name through winsafe_mp.safe_name().",
            key="colon",
        )


class _Retrying:
    """Stands in for a built-in function, so it pickles by name and does not bind as a method."""

    __wrapped__: Callable[..., Any]

    def __init__(self, stock: Callable[..., Any], target: str) -> None:
        functools.update_wrapper(self, stock)
        self.__module__, _, self._name = target.rpartition(".")
        self._meaning = _TABLE[target]
        self._creates = self._meaning in (_open, _os_open)
        # A `__del__` may call this after the globals of this module have been wiped.
        self._still_held, self._finalizing = retry.still_held, sys.is_finalizing
        self._clean_ups = clean_up.clean_ups if self._meaning is _remove else {}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._clean_ups and args and not (self._finalizing() or retry.bypassed()):
            clean_up.refuse_if_written(os.fsdecode(args[0]))
        try:
            result = self.__wrapped__(*args, **kwargs)
        except OSError as error:
            if self._finalizing():
                raise
            call = self._meaning(*args, **kwargs)
            # Cloud, network and mapped files give EINVAL. A rename may miss a file that a scanner has.
            maybe_held = error.errno in (errno.EACCES, errno.EINVAL) or error.filename2 is not None
            if not (maybe_held and call.waits) or retry.bypassed():
                add_hint(error, call.hint(error))
                raise
            first = error
        else:
            if self._still_held and not self._finalizing():
                retry.mark_free(_name(self._meaning(*args, **kwargs).written))
            if self._creates and args and ":" in f"{args[0]}"[2:] and not self._finalizing():
                _warn_of_stream(_name(self._meaning(*args, **kwargs).written))
            return result
        again, began = functools.partial(self.__wrapped__, *args, **kwargs), time.time()
        try:
            return wait_or_drop(again, first, _name(call.written), call.drop, call.judge)
        except OSError as error:
            if self._meaning is _remove and args:
                clean_up.note_wait(began, os.fsdecode(args[0]))
            add_hint(error, call.hint(error))
            raise

    def __reduce__(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return f"<winsafe_mp: retrying {self.__wrapped__!r}>"


def _name(path: Any) -> str | None:
    return os.fsdecode(path) if isinstance(path, (str, bytes, os.PathLike)) else None


def _unreadable(path: str) -> bool:
    return sys.platform == "win32" and bool(win_files.probe(path, win_files.GENERIC_READ))


def _scratch_file(path: object, flags: int) -> int:
    """Open a file that vanishes when closed. Not the null device: some writers seek and read back."""
    with tempfile.TemporaryFile(dir=temp_folder()) as file:
        return os.dup(file.fileno())
