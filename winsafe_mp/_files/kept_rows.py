"""Keep what is appended to a file that stays held in a file beside it, and add it when the hold has ended.

That file has one name for all processes and runs, so whichever comes next finds the rows, in their order.
"""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import functools
import io
import multiprocessing.util
import os
import shutil
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .._base import log
from .._base.errors import FileBusyError, FileBusyWarning
from .._base.this_process import this_process
from . import holds, known, temps
from .appends import Turn, take_turns
from .classify import ACCESS_DENIED
from .known import KEPT_ROWS
from .names import plain, reachable
from .target import sync
from .unsaved import unsaved_path
from .waiting import protected

_SHADOWED = ("write", "seek", "tell", "truncate", "close", "readinto", "readall", "read")
_diverted: dict[Any, str] = {}  # Open raw files that write beside the file at this path.


def before_call(kind: str, paths: list[Any], call: functools.partial[Any]) -> Any:
    """Prepare a file call on these `paths`, which have rows beside them. Return a file if that opens one."""
    if kind == "open_file":
        return _open(call.func, *call.args, **call.keywords)
    if kind == "rename":  # It may move the folder of any such file.
        _add_all()
    for path in paths:
        if kind != "copy" or path is not call.args[0]:
            _add_or_wait(path)
        elif not _try_to_add(reachable(path)):  # This error makes `shutil.copy2` go through `open` instead.
            raise OSError(0, f"Its latest rows are in {path}{KEPT_ROWS}", path, ACCESS_DENIED)
    return None


def _open(stock: Callable[..., Any], file: Any, mode: str = "r", *more: Any, **options: Any) -> Any:
    """Open a file that has rows beside it. Return None if they have been added to it."""
    path = reachable(file)
    if _try_to_add(path):
        return None
    if not (options.get("opener") or more[5:]):
        if "a" in mode:
            return open_beside(stock, file, mode, *more, **options)
        if "r" in mode and "+" not in mode:
            joined = functools.partial(_joined, path)
            return stock(
                file, mode, *more, **options | {"opener": lambda *_: protected(joined, None, joined)}
            )
    _add_or_wait(path)
    return None


def open_beside(stock: Callable[..., Any], file: Any, mode: str, *more: Any, **options: Any) -> Any:
    """Open a held file for appending. What is written goes beside it, until it is free."""
    path = reachable(file)
    with _turn(path):
        is_first = not os.path.exists(path + KEPT_ROWS)
        opened = stock(
            file, mode, *more, **options | {"opener": lambda *_: _open_for_append(path + KEPT_ROWS)}
        )
    raw = getattr(buffer := getattr(opened, "buffer", opened), "raw", buffer)
    _diverted[raw] = path
    for name in _SHADOWED:
        setattr(raw, name, functools.partial(_use, raw, name, sys.is_finalizing))
    opened.seek(0, os.SEEK_END)  # An encoding's mark belongs at the start of the real file only.
    add_at_exit(path)
    if (is_first or not multiprocessing.parent_process()) and log.is_first_time((KEPT_ROWS, path)):
        message = (
            f"{plain(path)} is held by another program, so what is appended to it is kept in "
            f"{plain(path)}{KEPT_ROWS}. The run goes on. Close that program, and the rows are added."
        )
        log.info(message)
        log.warn(message, FileBusyWarning)
    return opened


def _add_or_wait(path: str) -> None:
    """Add the rows to their file, waiting for it as any write does."""
    try:
        protected(action := functools.partial(_add, reachable(path)), None, action)
    except FileBusyError as busy:
        busy.strerror = f"{busy}\nIt lacks its latest rows, which are in {plain(reachable(path))}{KEPT_ROWS}"
        raise


def _turn(path: str) -> Turn:
    return Turn("rows", zlib.crc32(os.fsencode(os.path.basename(path).lower())))


def _open_for_append(path: str) -> int:
    return os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_BINARY)


def _try_to_add(path: str) -> bool:
    try:
        _add(path)
    except OSError as error:
        log.debug(f"the rows of {plain(path)} stay beside it: {error}")
        return False
    return True


def _add(path: str) -> None:
    kept = path + KEPT_ROWS
    with _turn(path), holds.bypass():
        if os.path.exists(kept) and os.path.getsize(kept):
            _move_rows(kept, path)
        for raw in [raw for raw, of in list(_diverted.items()) if of == path]:
            with io.FileIO(path, "a+" if raw.readable() else "a") as real:
                os.dup2(real.fileno(), raw.fileno(), inheritable=False)
            _stop_diverting(raw)
            if this_process.takes_part_in_fork:
                take_turns(raw)
        known.with_kept_rows.discard(path)
        if not holds.is_in_long_call():  # `shutil` may have listed it.
            with suppress(OSError):  # Another process has it open, and removes it in its turn.
                os.remove(kept)


def _move_rows(kept: str, path: str) -> None:
    """Empty `kept` last. A kill just before that repeats the rows, which is better than to lose them."""
    if not os.path.exists(path):  # They must not open a new file of that name.
        log.tell(f"{plain(path)} is gone, so its latest rows are in {plain(path := unsaved_path(path))}")
    with io.FileIO(kept, "r+") as rows, io.FileIO(path, "a") as raw, io.BufferedWriter(raw) as real:
        end = real.tell()
        try:
            shutil.copyfileobj(rows, real)
            real.flush()
            sync(real.fileno())
        except BaseException:
            raw.truncate(end)
            raw.close()  # Drops what is still in the buffer.
            raise
        rows.truncate(0)
    log.info(f"added the rows that were kept beside {plain(path)}")


def _joined(path: str) -> int:
    """Return the descriptor of a scratch file with the content of `path`, and then its rows."""
    with _turn(path), open(temps.scratch_descriptor(), "wb") as whole:
        for each in filter(os.path.exists, (path, path + KEPT_ROWS)):
            with io.FileIO(each) as part:
                shutil.copyfileobj(part, whole)
        whole.seek(0)
        return os.dup(whole.fileno())


def _use(raw: Any, name: str, finalizing: Callable[[], bool], *args: Any) -> Any:
    stock = getattr(type(raw), name)
    if finalizing() or not (path := _diverted.get(raw)):
        return stock(raw, *args)
    if name == "tell" or (name == "seek" and args in ((0, os.SEEK_END), (0, os.SEEK_CUR))):
        return sum(map(os.path.getsize, filter(os.path.exists, (path, path + KEPT_ROWS))))
    if name not in ("write", "close"):
        _add_or_wait(path)
    with _turn(path):
        if name == "close":
            _stop_diverting(raw)
        else:
            _try_to_add(path)
        return stock(raw, *args)


def _stop_diverting(raw: Any) -> None:
    _diverted.pop(raw, None)
    for name in _SHADOWED:
        vars(raw).pop(name, None)


def add_at_exit(path: str) -> None:
    """See to the rows of `path` once this process's workers have ended."""
    if path not in known.with_kept_rows:
        known.with_kept_rows.add(path)
        _exit_hook()
        if recorder := this_process.recorder:  # A pool's worker is ended without an exit.
            recorder.keeps_rows(path)


@functools.cache
def _exit_hook() -> None:
    multiprocessing.util.Finalize(None, _add_at_exit, exitpriority=-50)


def _add_all() -> list[str]:
    """Add the rows that this process knows of, without a wait. Return the files that are still held."""
    return [path for path in list(known.with_kept_rows) if not _try_to_add(path)]


def _add_at_exit() -> None:
    for path in _add_all():
        if not multiprocessing.parent_process():
            log.tell(
                f"{plain(path)} is still held, so its latest rows stay in {plain(path)}{KEPT_ROWS}. "
                "They are added when a program with winsafe_mp next appends to it."
            )
