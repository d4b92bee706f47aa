"""Linux's habits with files, for own code: temporary files, `os.rename` and `glob`."""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import atexit
import msvcrt
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, ClassVar

from .._base import log
from .._base.own_code import is_called_by_own_code
from .._base.stack import callers
from .._crash.children import living
from .._files import holds
from .._pickling.definitions import codes_in
from .._win32 import INVALID_HANDLE, win_files

_DELETE_AT = 7  # The place of `delete` among the parameters of `NamedTemporaryFile`.
_SPLITS = {"split", "rsplit", "rpartition", "rfind", "rindex"}
_REMOVALS = {"remove", "unlink", "rmtree"}


def named_temporary_file(stock: Any) -> Callable[..., Any]:
    """Windows removes the stock file itself, and so keeps out every opener that does not allow for that."""

    def named_temporary_file(*args: Any, **options: Any) -> Any:
        if not is_called_by_own_code("tempfile") or len(args) > _DELETE_AT:
            return stock(*args, **options)
        is_ours_to_remove = options.get("delete", True) and options.get("delete_on_close", True)
        file = stock(*args, **options | ({"delete": False} if is_ours_to_remove else {}))
        if is_ours_to_remove:
            file._closer = _Closer(file._closer, file.name)
        _allow_renaming(file.fileno(), os.fsdecode(file.name))
        return file

    # On Windows this is another name of the same function. Nobody opens its file by name.
    stock.__name__ = stock.__qualname__ = "TemporaryFile"
    vars(sys.modules["tempfile"])["TemporaryFile"] = stock
    return named_temporary_file


def _allow_renaming(descriptor: int, path: str) -> None:
    """Give the descriptor a handle that lets the file be renamed or removed while it is open."""
    if (
        handle := win_files.open_existing(path, win_files.GENERIC_READ | win_files.GENERIC_WRITE)
    ) != INVALID_HANDLE:
        os.dup2(sharing := msvcrt.open_osfhandle(handle, os.O_NOINHERIT), descriptor, inheritable=False)
        os.close(sharing)


class _Closer:
    """Takes the place of the object through which `tempfile` closes a file, and removes the file too."""

    to_remove: ClassVar[set[str]] = set()  # By this process. A worker may have a copy of a closer.

    def __init__(self, stock: Any, path: str) -> None:
        self._stock, self._path = stock, path
        self.to_remove.add(path)

    def close(self) -> None:
        try:
            self._stock.close()
        finally:
            if self._path in self.to_remove and _is_removed(self._path):
                self.to_remove.discard(self._path)

    cleanup = __del__ = close


def _is_removed(path: str) -> bool:
    try:
        with holds.bypass(), suppress(FileNotFoundError):
            os.remove(path)
    except PermissionError:  # Some reader still has it open, which Linux would not mind.
        return False
    return True


@atexit.register
def _at_exit() -> None:
    if living():  # They may yet read the files. multiprocessing joins them ahead of this.
        sys.modules["multiprocessing.util"].Finalize(None, _remove_the_rest, exitpriority=-1)
    else:
        _remove_the_rest()


def _remove_the_rest() -> None:
    _Closer.to_remove -= {each for each in list(_Closer.to_remove) if _is_removed(each)}
    for path in list(_Closer.to_remove):  # Its closer tries once more as Python ends.
        log.tell(f"the temporary file {path} may be left, because it is still open. Close what reads it.")


def rename(stock: Callable[..., None]) -> Callable[..., None]:
    def rename(src: Any, dst: Any, **options: Any) -> None:
        if is_called_by_own_code("os", "pathlib"):
            if not os.path.isdir(src):
                return os.replace(src, dst, **options)
            if _is_empty_folder(dst) and not os.path.samefile(src, dst):
                os.rmdir(dst)
        return stock(src, dst, **options)

    return rename


def _is_empty_folder(path: Any) -> bool:
    return os.path.isdir(path) and not os.lstat(path).st_reparse_tag and not os.listdir(path)


def iglob(stock: Callable[..., Iterator[Any]]) -> Callable[..., Iterator[Any]]:
    """Wrap `glob.iglob`, which `glob.glob` calls."""

    def iglob(pathname: Any, **options: Any) -> Iterator[Any]:
        found = stock(pathname, **options)
        if not is_called_by_own_code("glob") or (kept := _kept_as_spelled(os.fsdecode(pathname))) is None:
            return found
        return (_with_slashes(each, kept) for each in found)

    return iglob


def _kept_as_spelled(pattern: str) -> str | None:
    """Return the text whose start a result keeps as it is, or None if it is to keep all its backslashes.

    A program mostly builds the paths that it compares with a result as it has built the pattern. If they
    were unequal, one that removes all checkpoints but the latest would remove that too.
    """
    code = next(callers(skipping=("winsafe_mp", "glob"))).f_code
    if any("sep" in each.co_names for each in codes_in(code)) or pattern.startswith("\\\\?\\"):
        return None  # Windows takes a path with that start letter by letter.
    codes = [code, *(each for each in code.co_consts if getattr(each, "co_name", "").startswith("<"))]
    names = {name for each in codes for name in each.co_names}
    is_joined = pattern.rfind("\\") > pattern.rfind("/")
    if names & _REMOVALS and (is_joined or "join" in names):
        return None
    if names & _SPLITS and any("/" in each.co_consts for each in codes):
        return ""
    return None if is_joined else pattern


def _with_slashes(path: Any, kept: str) -> Any:
    text = os.fsdecode(path)
    start = os.path.commonprefix([text, kept])  # noqa: RUF071
    text = start + text[len(start) :].replace("\\", "/")
    return text if isinstance(path, str) else os.fsencode(text)
