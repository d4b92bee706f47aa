"""Accept "fork" and "forkserver" on Windows, and a start method that a worker's import sets again."""

from __future__ import annotations

import multiprocessing
import sys
from collections.abc import Callable
from typing import Any

from .._base.backend import Backend
from .._base.patching import OtherShape
from .._base.settings import settings
from .._base.this_process import this_process

_UNIX_ONLY = ("fork", "forkserver") if sys.platform == "win32" else ()


def _default_is_fork(backend: Backend) -> bool:
    chosen = backend.context._default_context._actual_context
    return chosen is not None and hasattr(chosen.Process, "_winsafe_like_fork")


def get_context(backend: Backend, stock: Callable[..., Any]) -> Callable[..., Any]:
    def get_context(self: object, method: str | None = None) -> Any:
        if method in ("spawn", "forkserver") and not this_process.is_starting:
            settings.spawn_is_named = True
        if settings.installed and method in _UNIX_ONLY:
            from .._state.conditions import handles_value_error
            from .fork_contexts import substitute

            # A caller that catches the stock `ValueError` has its own way for Windows, so let it get that.
            if settings.like_fork or not handles_value_error():
                return substitute(backend, method)
        try:
            return stock(self, method)
        except ValueError as error:
            if settings.installed and method in _UNIX_ONLY:
                note = "To have it all the same, use winsafe_mp.install(like_fork=True)."
                vars(error)["__notes__"] = [note]
            raise

    return get_context


def set_start_method(backend: Backend, stock: Callable[..., None]) -> Callable[..., None]:
    def set_start_method(self: Any, method: str | None, force: bool = False) -> None:
        # A worker's start method is set before its imports, so the script's own call would raise there.
        in_worker = backend.process.parent_process() is not None
        again = (in_worker or _default_is_fork(backend)) and settings.installed and method in _UNIX_ONLY
        if force or self._actual_context is None or not (again or backend.is_importing_script()):
            stock(self, method, force)
            if not this_process.is_starting:
                settings.default_is_spawn = method in ("spawn", "forkserver")

    return set_start_method


def accept_fork(stock: property) -> property:
    """For torch's `DataLoader`, which accepts only the names in `get_all_start_methods()`."""
    if not (setter := stock.fset):
        raise OtherShape("it cannot be set")

    def set_context(self: Any, context: Any) -> None:
        setter(self, multiprocessing.get_context(context) if context in _UNIX_ONLY else context)

    return stock.setter(set_context)
