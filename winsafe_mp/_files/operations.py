"""Everyday file operations that wait out a hold."""

from __future__ import annotations

import errno
import functools
import os
from collections.abc import Callable
from pathlib import PurePath
from typing import Any, ParamSpec, TypeVar, overload

from . import holds, retry
from .classify import Judge, diagnose, diagnose_deletion
from .names import AnyPath, checked, reachable
from .target import refusal
from .temps import remove_tree

P = ParamSpec("P")
T = TypeVar("T")


@overload
def retry_io(fn: Callable[P, T], *, timeout: float | None = None) -> Callable[P, T]: ...
@overload
def retry_io(*, timeout: float | None = None) -> Callable[[Callable[P, T]], Callable[P, T]]: ...
def retry_io(fn: Callable[..., Any] | None = None, *, timeout: float | None = None) -> Any:
    """Wrap `fn` so that it is called again while it fails on a held file.

    Write `retry_io(np.load)(path)`, or decorate with `@retry_io` or `@retry_io(timeout=60)`.
    The whole call is repeated, so it must be safe to repeat. Any other error is raised at once.

    Raises:
        FileBusyError: The file was still held after `timeout` seconds (30, or as set by `install()`).
    """
    retry.resolve(timeout)
    if fn is None:
        return functools.partial(retry_io, timeout=timeout)
    if not callable(fn):
        raise TypeError(
            f"retry_io() takes a function, not {fn!r}: retry_io(np.load)(path), or @retry_io(timeout=60)."
        )

    @functools.wraps(fn)
    def retrying(*args: Any, **kwargs: Any) -> Any:
        return _run(functools.partial(fn, *args, **kwargs), timeout)

    return retrying


def _run(action: Callable[[], T], timeout: float | None, judge: Judge = diagnose) -> T:
    with holds.bypass(timeout):  # Only this timeout applies: the patched file functions do not wait.
        return retry.with_retries(action, retry.resolve(timeout), judge)


def replace(src: AnyPath, dst: AnyPath, *, timeout: float | None = None) -> None:
    """`os.replace` that waits while either file is held. After a `FileBusyError`, both are unchanged."""
    _run(functools.partial(os.replace, _existing(src), checked(dst)), timeout)


def remove(path: AnyPath, *, timeout: float | None = None, missing_ok: bool = False) -> None:
    """`os.remove` that waits while the file is held, and fails if it is written to meanwhile."""
    try:
        _run(functools.partial(os.remove, _existing(path)), timeout, diagnose_deletion)
    except FileNotFoundError:
        if not missing_ok:
            raise


def rmtree(path: AnyPath, *, timeout: float | None = None, missing_ok: bool = False) -> None:
    """`shutil.rmtree` that waits while files in the tree are held.

    Read-only files in the tree are removed on Windows as they are elsewhere. Links are not followed.
    """
    # Without a last "/" or "/.", through which `shutil` would take a link for the folder that it leads to.
    root = str(PurePath(_existing(path, always=True)))
    if not os.path.lexists(root):
        if missing_ok:
            return
        raise refusal(errno.ENOENT, root)

    _run(functools.partial(remove_tree, root), timeout, diagnose_deletion)


def _existing(path: AnyPath, *, always: bool = False) -> str:
    if not os.fspath(path):
        raise ValueError("The path is empty.")  # Made absolute, it would mean the current folder.
    return reachable(path, always=always)
