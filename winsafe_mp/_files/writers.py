"""Make a function that writes to a path, such as `plt.imsave` or `torch.save`, atomic."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from . import retry
from .atomic import staged
from .names import checked

__all__ = ["atomic"]

P = ParamSpec("P")
T = TypeVar("T")

_PATH_NAMES = (
    *("path", "fname", "filename", "file", "fp", "f", "path_or_buf", "filepath", "file_path", "file_name"),
    *("save_path", "excel_writer", "uri", "buf", "dst", "dest", "destination", "out", "output", "target"),
)
# Formats known to be one file that does not record its own name. Any other gets a temporary folder,
# or an archive would list the temporary name as its member, and a model would lose its side files.
_PLAIN_SUFFIXES = frozenset(
    {".bin", ".bmp", ".ckpt", ".csv", ".dat", ".gif", ".jpeg", ".jpg", ".json", ".log", ".npy", ".npz"}
    | {".pdf", ".pickle", ".pkl", ".png", ".pt", ".pth", ".state", ".svg", ".txt", ".webp", ".yaml"}
)


def atomic(
    writer: Callable[P, T], *, timeout: float | None = None, best_effort: bool = False
) -> Callable[P, T]:
    """Wrap `writer` so that the file it writes appears whole or not at all.

    Call the result as you would call `writer`::

        atomic(plt.imsave, best_effort=True)("frame.jpg", frame)
        atomic(torch.save)(state, "model.pt")

    `timeout`, `best_effort` and the errors are those of `atomic_write`.
    """
    if not callable(writer):
        raise TypeError(
            f"atomic() takes the function that writes, not {writer!r}: atomic(np.save)(path, array)."
        )
    retry.resolve(timeout)

    @functools.wraps(writer, updated=())
    def write(*args: P.args, **kwargs: P.kwargs) -> T:
        names = _positional_names(writer)
        given: dict[int | str, Any] = {**dict(enumerate(args)), **kwargs}  # type: ignore[dict-item]
        mode = given.get(names.index("mode") if "mode" in names[: len(args)] else "mode")
        if isinstance(mode, str) and mode in ("a", "ab", "at", "a+", "a+b", "ab+", "r+", "r+b", "rb+"):
            raise ValueError(
                f"atomic() replaces the whole file, so mode={mode!r} would lose what is in it. "
                "Use winsafe_mp.append(), or write inside `with winsafe_mp.locked(path):`."
            )
        place = _find_path(given, names, writer)
        path = given[place]
        if str(getattr(writer, "__module__", "")).startswith("stable_baselines3."):
            # SB3 creates a missing folder itself, and a trained model must not be lost for want of one.
            os.makedirs(os.path.dirname(checked(path)), exist_ok=True)
        own_folder = os.path.splitext(path)[1].lower() not in _PLAIN_SUFFIXES
        with staged(path, timeout, best_effort, own_folder=own_folder) as temp:
            given[place] = temp if isinstance(path, str) else Path(temp)
            positional = [given.pop(index) for index in range(len(args))]
            return writer(*positional, **given)  # type: ignore[arg-type]

    return write


def _positional_names(writer: Callable[..., object]) -> Sequence[str]:
    if inspect.ismethod(writer):
        return _positional_names(writer.__func__)[1:]
    # Only plain functions are remembered: a partial or a callable object may hold a whole model.
    return (
        _remembered_names(writer) if inspect.isfunction(writer) and not writer.__closure__ else _names(writer)
    )


def _names(writer: Callable[..., object]) -> Sequence[str]:
    try:
        parameters = inspect.signature(writer).parameters.values()
    except ValueError:  # Written in C, with no signature.
        return ()
    return [
        each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
    ]


_remembered_names = functools.lru_cache(maxsize=64)(_names)


def _find_path(given: Mapping[int | str, Any], names: Sequence[str], writer: object) -> int | str:
    """Pick the argument that is the path: by its name, else a `Path`, else the first string."""
    places = {
        (names[place] if isinstance(place, int) and place < len(names) else place): place for place in given
    }
    for name in _PATH_NAMES:
        if name in places and isinstance(given[places[name]], (str, os.PathLike)):
            return places[name]
    # A writer that was given an open file must not have its `format="png"` taken for the path.
    if not any(name in places and hasattr(given[places[name]], "write") for name in _PATH_NAMES):
        for kind in (os.PathLike, str):
            for place, value in given.items():
                if isinstance(value, kind):
                    return place
    raise TypeError(
        f"atomic({getattr(writer, '__name__', writer)}) was called without a path. Pass a str or a Path, "
        "not an open file; to write through a file object, use winsafe_mp.atomic_write()."
    )
