"""Make Python's own file functions wait out a hold. Only Windows has holds, so only Windows needs this."""

from __future__ import annotations

import builtins
import errno
import functools
import io
import os
import sys
import tempfile
from collections.abc import Callable
from typing import Any

from .._settings import settings
from . import retry

__all__ = ["protect"]


class _Retrying:
    """Stands in for a built-in function, so it pickles by name and does not bind as a method."""

    __wrapped__: Callable[..., Any]
    __name__: str

    def __init__(self, stock: Callable[..., Any], module: str) -> None:
        functools.update_wrapper(self, stock)
        self.__module__ = module
        # A `__del__` may call this after the globals of this module have been wiped.
        self._still_held, self._finalizing = retry.still_held, sys.is_finalizing

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            result = self.__wrapped__(*args, **kwargs)
        except OSError as error:
            # Cloud and mapped files give EINVAL.
            if self._finalizing() or error.errno not in (errno.EACCES, errno.EINVAL):
                raise
            # A custom opener may do anything, so it is not ours to repeat.
            if retry.bypassed() or kwargs.get("opener") or len(args) > 7:
                raise
            first = error
        else:
            if self._still_held and not self._finalizing() and (path := self._written(args, kwargs)):
                self._still_held.discard(os.path.abspath(path))
            return result
        again = functools.partial(self.__wrapped__, *args, **kwargs)
        path = self._written(args, kwargs)
        if path and retry.is_droppable(path):
            return retry.try_or_drop(again, first, path, None, lambda: self._drop(args, kwargs))
        try:
            return retry.keep_trying(again, first, settings.file_timeout)
        except retry.StillHeld as held:
            held.give_up()

    def _written(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str | None:
        """Return the path whose content this call would change, if any."""
        if self.__name__ == "open":
            mode = _argument(args, kwargs, 1, "mode") or "r"
            path = _argument(args, kwargs, 0, "file") if "w" in mode or "a" in mode else None
        elif self.__name__ in ("replace", "rename"):
            path = _argument(args, kwargs, 1, "dst")
        else:
            path = None  # A deletion is never skipped: its caller would believe that the file is gone.
        return None if path is None or isinstance(path, int) else os.fsdecode(path)

    def _drop(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.__name__ == "open":
            return self.__wrapped__(*args, **{**kwargs, "opener": _scratch_file})
        from . import temps

        source = os.fsdecode(_argument(args, kwargs, 0, "src"))
        if os.path.isdir(source):
            raise IsADirectoryError(f"{source} is a folder, and its droppable target is held.")
        temps.discard(source)
        return None

    def __reduce__(self) -> str:
        return self.__name__

    def __repr__(self) -> str:
        return f"<winsafe_mp: retrying {self.__wrapped__!r}>"


def _argument(args: tuple[Any, ...], kwargs: dict[str, Any], index: int, name: str) -> Any:
    return args[index] if index < len(args) else kwargs.get(name)


def _scratch_file(path: object, flags: int) -> int:
    """Open a file that vanishes when closed. Not the null device: some writers seek and read back."""
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def protect() -> None:
    if isinstance(os.replace, _Retrying):
        return
    stock_open: Any = io.open
    if stock_open.__module__ == "io":
        stock_open.__module__ = "_io"  # Before 3.12. An earlier alias must still pickle.
    retrying_open = _Retrying(stock_open, "io")
    wrapped = {name: _Retrying(getattr(os, name), "os") for name in ("replace", "rename", "remove", "unlink")}
    # Another library's own `open`, such as IPython's, is wrapped and not lost.
    vars(builtins)["open"] = (
        retrying_open if builtins.open is stock_open else _Retrying(builtins.open, "builtins")
    )
    vars(io)["open"] = retrying_open
    vars(os).update(wrapped)
    # Python 3.10's pathlib keeps its own references to these functions.
    if accessor := getattr(sys.modules.get("pathlib"), "_NormalAccessor", None):
        accessor.open = retrying_open
        for name in ("replace", "rename", "unlink"):
            setattr(accessor, name, wrapped[name])
