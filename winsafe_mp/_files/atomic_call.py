"""Make a function that writes to a path, such as `plt.imsave` or `torch.save`, atomic."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import ParamSpec, TypeVar, cast

from . import retry
from .arguments import WriterCall
from .names import checked
from .staging import staged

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
        # A writer such as `shutil.copy` returns the path that it was given. Return the real one instead.
        if isinstance(result, (str, Path)) and str(result) == temp:
            return cast(T, Path(call.path) if isinstance(result, Path) else os.fspath(call.path))
        return result

    return write
