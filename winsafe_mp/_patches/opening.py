"""Our `open`, and the dumps to an open file: they keep an old checkpoint until the new one is whole."""

import atexit
import os
import sys
from collections.abc import Callable
from typing import Any

from .._base.import_hook import NO_IMPORT
from .._base.this_process import this_process
from .._files.known import unemptied
from .._files.writers import Writer

_READING, _EMPTYING = ("r", "rb", "rt"), ("w", "wb", "wt")
_CHECKPOINTS = (
    *(".pt", ".pth", ".pth.tar", ".pt.tar", ".ckpt", ".chkpt", ".checkpoint", ".model"),
    *(".pkl", ".pickle", ".pck", ".pk", ".p", ".sav", ".joblib", ".json", ".npy", ".npz"),
)
_has_exited: list[bool] = []


@atexit.register
def _at_exit() -> None:
    _has_exited.append(True)
    for each in list(unemptied.values()):
        each.before_exit()


def open_file(stock: Callable[..., Any]) -> Callable[..., Any]:
    finalizing, reading = sys.is_finalizing, _READING  # A `__del__` may call this when our globals are gone.
    if stock.__module__ == "io":
        stock.__module__ = "_io"  # Before 3.12. An earlier alias of `io.open` must still pickle.
    if sys.platform == "win32":
        from . import files

        stock = files.open_file(stock)

    def call(*args: Any, **kwargs: Any) -> Any:
        mode = args[1] if len(args) > 1 else kwargs.get("mode", "r")
        if mode in reading or finalizing():
            return stock(*args, **kwargs)
        return _for_writing(stock, args[0] if args else kwargs.get("file"), mode)(*args, **kwargs)

    return call


def _for_writing(stock: Callable[..., Any], path: Any, mode: object) -> Callable[..., Any]:
    """Return the function that is to open `path`."""
    name = os.fspath(path) if isinstance(path, (str, os.PathLike)) else None
    is_checkpoint = mode in _EMPTYING and isinstance(name, str) and name.lower().endswith(_CHECKPOINTS)
    is_checkpoint = is_checkpoint and os.access(str(name), os.F_OK)
    if name and (unemptied or is_checkpoint) and not (this_process.is_starting or _has_exited):
        try:
            from .._files.unemptied import opener_for
        except NO_IMPORT:  # The file is then emptied at once, as it is without us.
            return stock
        return opener_for(stock, name, is_checkpoint)
    return stock


def dump(writer: Writer, stock: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function that writes a whole checkpoint to an open file."""
    files, finalizing = unemptied, sys.is_finalizing

    def call(*args: Any, **kwargs: Any) -> Any:
        if files and not finalizing() and (new := files.get(id(file := writer.path_in(args, kwargs)))):
            return new.dump(file, lambda copy: writer.call_with(copy, stock, args, kwargs))
        return stock(*args, **kwargs)

    return call


def share_with_numpy(openers: Any) -> None:
    """Give `np.loadtxt` and its like the patched `open`, if NumPy has stored the stock one."""
    openers[None] = open
