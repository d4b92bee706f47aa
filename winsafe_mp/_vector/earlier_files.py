"""Keep a copy of each file that a rebuilt env overwrites, such as its first video or its log."""

from __future__ import annotations

import itertools
import os
import shutil
import sys
from collections.abc import Callable
from typing import Any

from .._base import log
from .._base.this_process import this_process
from .._files.names import tagged
from .._files.writers import WRITERS, Writer
from .._patches import engine

_OPEN = Writer("builtins", "open", 0, "file", updates=True)
_CHANGE = "_vector.earlier_files.copying_first"
_ROWS = (
    *(engine.Patch(module, "open", _CHANGE, given=(_OPEN,)) for module in ("builtins", "io")),
    engine.Patch("os", "replace", _CHANGE, given=(Writer("os", "replace", 1, "dst"),)),
    engine.Patch("os", "open", _CHANGE, given=(Writer("os", "open", 0, "path", updates=True),)),
    engine.Patch("os", "mkdir", _CHANGE, given=(Writer("os", "mkdir", 0, "path"),)),
    engine.Patch("os", "rename", _CHANGE, given=(Writer("os", "rename", 1, "dst"),), when=os.name != "nt"),
    *(
        engine.Patch(each.module, each.name, _CHANGE, aliased="." not in each.name, given=(each,))
        for each in WRITERS
        if each.native or each.protection  # The others call `open`.
    ),
)

# By the `env_index` of each rebuilt env: the files and folders that it has made since.
_written: dict[int | None, set[str]] = {}


def keep_earlier_files() -> None:
    """Call this before the env whose turn it is gets rebuilt."""
    _written[this_process.env_index] = set()
    with engine.lock:
        engine.apply(_ROWS)


def copying_first(writer: Writer, stock: Callable[..., Any]) -> Callable[..., Any]:
    finalizing = sys.is_finalizing  # A `__del__` may call this after the globals of this module are gone.

    def write(*args: Any, **kwargs: Any) -> Any:
        path, (mode, *_) = writer.path_in(args, kwargs), (*args[writer.position + 1 :], kwargs.get("mode"))
        overwrites = not writer.updates or (isinstance(mode, str) and "w" in mode)
        creates = mode & os.O_CREAT if isinstance(mode, int) else {"a", "x"} & set(str(mode))
        if (overwrites or creates) and not finalizing() and isinstance(path, (str, bytes, os.PathLike)):
            _keep(os.path.abspath(writer.saves_to(os.fsdecode(path))), overwrites)
        return stock(*args, **kwargs)

    return write


def _keep(path: str, overwrites: bool) -> None:
    folder, name = os.path.split(path)
    if (written := _written.get(this_process.env_index)) is None or written & {path, folder}:
        return
    if os.path.isdir(path) or (not overwrites and os.path.exists(path)):
        return
    if os.path.isfile(path) and os.path.getsize(path):
        copies = (os.path.join(folder, tagged(name, f".before-restart-{n}")) for n in itertools.count(1))
        shutil.copy(path, copy := next(each for each in copies if not os.path.lexists(each)))
        log.info(f"a restarted env overwrites {path}, so what that held is now in {copy}")
    written.add(path)
