"""Replace a file so that a reader sees the old bytes or the new ones, never a mixture."""

from __future__ import annotations

import errno
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

from .._errors import FileBusyError
from . import retry, temps
from .names import AnyPath, checked, plain, reachable, split_name
from .target import Target, refusal

__all__ = ["atomic_path", "atomic_write", "staged"]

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
    target, best_effort = _prepare(path, timeout, best_effort)
    if "b" not in mode and open_kwargs.get("encoding") is None:
        open_kwargs["encoding"] = "utf-8"
    open_kwargs.setdefault("opener", target.create)
    open_kwargs.setdefault("buffering", io.DEFAULT_BUFFER_SIZE)  # Or `open` asks whether it is a terminal.
    temp = target.folder + temps.new_name(".tmp")  # OneDrive does not sync *.tmp.
    try:
        try:
            file = open(temp, mode.replace("w", "x"), **open_kwargs)  # noqa: SIM115
        except OSError as error:
            raise refusal(error.errno or errno.EIO, target.path, error.strerror) from None
        with file:
            yield file
            flushed = best_effort or not file.closed
            if flushed and not best_effort:
                file.flush()
                os.fsync(file.fileno())
        if not flushed:  # The caller's writer closed it.
            _flush(temp, timeout)
        target.commit(temp, timeout, best_effort)
    except BaseException as error:
        _discard_unless_kept([temp], error)
        raise


@contextmanager
def atomic_path(path: AnyPath, *, timeout: float | None = None, best_effort: bool = False) -> Iterator[Path]:
    """Yield a temporary path with the suffix of `path`. What is written there replaces `path`.

    If the writer adds a suffix of its own, as `np.save` does, the final name gets it too.
    The arguments and errors are those of `atomic_write`.
    """
    with staged(path, timeout, best_effort, own_folder=False) as temp:
        yield Path(temp)


@contextmanager
def staged(path: AnyPath, timeout: float | None, best_effort: bool, *, own_folder: bool) -> Iterator[str]:
    """Yield a path to write to, then move what was written into place.

    With `own_folder` the path has the real name, inside a temporary folder. That suits writers
    that store the name in the file, or that write several files.
    """
    given = checked(path)
    suffix = split_name(os.path.basename(given))[1]
    # "runs/ppo" may be a folder, while the writer means "runs/ppo.zip".
    target, best_effort = _prepare(given, timeout, best_effort, may_be_folder=not suffix)
    stage = target.folder + temps.new_name(".tmp" if own_folder else suffix)
    temp = reachable(os.path.join(stage, os.path.basename(given))) if own_folder else stage
    found: dict[str, str] = {}
    try:
        if own_folder:
            os.mkdir(stage, 0o777 if os.name == "nt" else 0o700)
        yield temp
        if not own_folder and os.path.isfile(temp):
            found = {temp: given}
        else:
            found = _outputs(stage, given, own_folder)
        if not found:
            raise refusal(errno.ENOENT, given, f"Nothing was written to the temporary path {plain(temp)} for")
        _commit_all(found, given, target, timeout, best_effort)
    except BaseException as error:
        if isinstance(error, OSError) and error.filename in (temp, stage):
            error.filename = plain(given)
        _discard_unless_kept([stage] if own_folder else list(found or _outputs(stage, given, False)), error)
        raise
    if own_folder:
        temps.discard(stage)


def _prepare(
    path: AnyPath, timeout: float | None, best_effort: bool, *, may_be_folder: bool = False
) -> tuple[Target, bool]:
    retry.resolve(timeout)  # Refuse a bad value now, not hours later when a file is first held.
    target = Target(checked(path), may_be_folder=may_be_folder)
    temps.sweep(target.folder)
    return target, best_effort or retry.is_droppable(target.path)


def _outputs(stage: str, given: str, own_folder: bool) -> dict[str, str]:
    """Map each file that the writer made to its final path."""
    if own_folder:
        inside, beside = reachable(stage, always=True), os.path.dirname(given)
        return {
            os.path.join(inside, name): reachable(os.path.join(beside, name)) for name in os.listdir(inside)
        }
    folder, start = os.path.split(stage)
    names = os.listdir(folder) if os.path.isdir(folder) else []
    return {
        os.path.join(folder, name): given + name[len(start) :]
        for name in names
        if name == start or name.startswith(f"{start}.")
    }


def _commit_all(
    found: dict[str, str], given: str, target: Target, timeout: float | None, best_effort: bool
) -> None:
    busy: FileBusyError | None = None
    # The named file goes last, so that whoever sees it can count on its companions.
    for temp, final in sorted(found.items(), key=lambda pair: pair[1] == given):
        if os.path.isdir(temp):
            raise refusal(
                errno.EISDIR, final, "The writer made a folder; only files can be replaced atomically"
            )
        if not best_effort:
            _flush(temp, timeout)
        ready = final == given and split_name(target.name)[1]
        try:
            (target if ready else Target(final)).commit(temp, timeout, best_effort)
        except FileBusyError as error:
            busy = busy or error  # The other files must still be placed or kept.
    if busy:
        raise busy


def _flush(temp: str, timeout: float | None) -> None:
    # Windows flushes only through a descriptor that can write. In text mode, merely opening one
    # would cut off a last byte of 0x1A, which the C runtime takes for an end-of-file mark.
    if sys.platform == "win32":
        flags = os.O_RDWR | os.O_BINARY
    else:
        flags = os.O_RDONLY
    try:
        descriptor = retry.with_retries(partial(os.open, temp, flags), retry.resolve(timeout))
    except FileBusyError:
        return  # A scanner has the new file. The commit meets the same hold, and keeps the data.
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _discard_unless_kept(paths: list[str], error: BaseException) -> None:
    kept = error.saved_as if isinstance(error, FileBusyError) else None
    for path in paths:
        if not (kept and kept.startswith(plain(path))):
            temps.discard(path)
