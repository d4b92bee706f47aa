"""Replace a file so that a reader sees the old bytes or the new ones, never a mixture."""

from __future__ import annotations

import errno
import functools
import io
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, ParamSpec, TypeVar, cast

from . import retry, temps
from .arguments import WriterCall
from .names import AnyPath, checked
from .staging import staged
from .target import keep, prepare, refusal, sync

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
    open_kwargs.setdefault("buffering", io.DEFAULT_BUFFER_SIZE)  # Or `open` asks whether it is a terminal.
    temp = target.folder + temps.new_name(".tmp")  # OneDrive does not sync *.tmp.
    must_keep = False
    try:
        try:
            file = open(temp, mode.replace("w", "x"), **open_kwargs)  # noqa: SIM115
        except OSError as error:
            raise refusal(error.errno or errno.EIO, target.path, error.strerror) from None
        with file:
            yield file
            closed = file.closed  # By the caller's writer.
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


# Make a function that writes to a path, such as `plt.imsave` or `torch.save`, atomic.

P = ParamSpec("P")
T = TypeVar("T")

_ADDING_MODE = re.compile(r"a[bt+]*|r[bt]?\+[bt]?")
_EXCLUSIVE_MODE = re.compile(r"x[bt+]*|x:\w*|w-")


def atomic(
    writer: Callable[P, T], *, timeout: float | None = None, best_effort: bool = False
) -> Callable[P, T]:
    """Wrap `writer` so that the file it writes appears whole or not at all.

    Call the result as you would call `writer`::

        atomic(plt.imsave, best_effort=True)("frame.jpg", frame)
        atomic(torch.save)(state, "model.pt")

    `timeout`, `best_effort` and the errors are those of `atomic_write`. A call in which no argument
    is clearly the path raises `TypeError`, before anything is written.
    """
    if not callable(writer):
        raise TypeError(
            f"atomic() takes the function that writes, not {writer!r}: atomic(np.save)(path, array)."
        )
    retry.resolve(timeout)

    @functools.wraps(writer, updated=())
    def write(*args: P.args, **kwargs: P.kwargs) -> T:
        call = WriterCall(writer, args, kwargs)
        mode = mode if isinstance(mode := call.argument("mode"), str) else "w"
        if _ADDING_MODE.fullmatch(mode):
            raise ValueError(
                f"atomic() replaces the whole file, so mode={mode!r} would lose what others add to it. "
                "Use winsafe_mp.append(), or write inside `with winsafe_mp.locked(path):`."
            )
        if call.package == "stable_baselines3":
            # SB3 creates a missing folder itself, and a trained model must not be lost for want of one.
            os.makedirs(os.path.dirname(checked(call.path)), exist_ok=True)
        known = call.known if mode in ("w", "wb", "wt") and not call.argument("append") else None
        with staged(
            call.path,
            timeout,
            best_effort,
            any_suffix=bool(known and known.any_suffix),
            copy_old=not known,
            exclusive=bool(_EXCLUSIVE_MODE.fullmatch(mode)),
        ) as temp:
            result: T = call.run(temp if isinstance(call.path, str) else Path(temp))
        if isinstance(result, (str, Path)) and str(result) == temp:  # As `shutil.copy` returns it.
            return cast(T, Path(call.path) if isinstance(result, Path) else os.fspath(call.path))
        return result

    return write
