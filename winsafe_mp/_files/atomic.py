"""Replace a file so that a reader sees the old bytes or the new ones, never a mixture."""

from __future__ import annotations

import errno
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from . import temps
from .names import AnyPath, checked
from .staging import staged
from .target import prepare, refusal, sync
from .unsaved import keep

_MODES = frozenset({"w", "wt", "wb", "w+", "w+t", "wt+", "w+b", "wb+"})


@contextmanager
def atomic_write(
    path: AnyPath,
    mode: str = "w",
    *,
    timeout: float | None = None,
    best_effort: bool = False,
    **open_kwargs: Any,
) -> Iterator[IO[Any]]:
    """Yield a file whose content replaces `path` when the block ends without an error.

    Args:
        path: The file to write. Its folder must exist.
        mode: "w" or "wb", with "+" if wanted. Text is UTF-8 unless `encoding=` says otherwise.
        timeout: Seconds to wait if a program holds `path`. The default is the `file_timeout` of
            `install()`, which is 30, or half a second with `best_effort`.
        best_effort: Drop the data, with one warning per path, if the file stays held.
        **open_kwargs: Passed to `open()`.

    Raises:
        FileBusyError: The file stayed held. Its old content is intact, and the new is at `.saved_as`.
    """
    if mode not in _MODES:
        raise ValueError(
            f"atomic_write() replaces a whole file, so its mode is 'w' or 'wb', not {mode!r}. "
            "To add to a file, use winsafe_mp.append()."
        )
    target, best_effort = prepare(checked(path), timeout, best_effort)
    if "b" not in mode and open_kwargs.get("encoding") is None:
        open_kwargs["encoding"] = "utf-8"
    open_kwargs.setdefault("opener", target.create)
    open_kwargs.setdefault("buffering", io.DEFAULT_BUFFER_SIZE)  # Saves `open` a check for a terminal.
    temp = target.folder + temps.new_name(".tmp")  # OneDrive does not sync *.tmp.
    must_keep = False
    try:
        try:
            file = open(temp, mode.replace("w", "x"), **open_kwargs)  # noqa: SIM115
        except OSError as error:
            raise refusal(error.errno or errno.EIO, target.path, error.strerror) from None
        with file:
            yield file
            closed = file.closed  # The caller's writer may have closed it.
            if not best_effort and not closed:
                file.flush()
                must_keep = True
                sync(file.fileno())
        must_keep = not best_effort
        target.commit(temp, timeout, best_effort, flushed=not closed)
    except BaseException as error:
        if must_keep:
            keep(temp, target.path, error)
        temps.discard(temp)
        raise


@contextmanager
def atomic_path(path: AnyPath, *, timeout: float | None = None, best_effort: bool = False) -> Iterator[Path]:
    """Yield a path with the name of `path`, in a temporary folder. What is written there replaces `path`.

    Whatever else is written to that folder moves along, so side files and added suffixes are kept.
    The arguments and errors are those of `atomic_write`.
    """
    with staged(path, timeout, best_effort) as temp:
        yield Path(temp)
