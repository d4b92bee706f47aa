"""Answer a request for "fork" or "forkserver" on Windows, which has neither."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from .._base import log
from .._base.backend import BACKENDS, Backend, get_backend, loaded_backends
from .._base.settings import settings

_SUBSTITUTES = {
    "fork": "workers are spawned, and get the parent's globals as they would from a fork",
    "forkserver": "workers are spawned",
}


def stock_context(backend: Backend, method: str) -> Any:
    """Return the backend's context for `method`, or the one that stands for it on Windows."""
    return _substitute(backend, method) or backend.context._default_context.get_context(method)


def _substitute(backend: Backend, method: str | None) -> Any:
    return _context(backend.name, method) if sys.platform == "win32" and method in _SUBSTITUTES else None


@functools.cache
def _say_once(method: str) -> None:
    log.info(f"Windows has no start method {method!r}, so {_SUBSTITUTES[method]}")


@functools.cache
def _context(name: str, method: str) -> Any:
    backend = get_backend(name)
    if not any(each.process.parent_process() or _is_importing(each) for each in loaded_backends()):
        _say_once(method)
    spawn = backend.context._default_context.get_context("spawn")
    if method == "forkserver":
        return spawn
    # Both go on calling themselves "spawn", since libraries choose their ways by that name.
    body = {"Process": __getattr__(f"{name}_ForkProcess"), "__reduce__": lambda _: (_context, (name, method))}
    return type("ForkContext", (type(spawn),), body)()


@functools.cache
def __getattr__(qualified: str) -> Any:
    """Make a backend's process class, under a name by which pickle finds it."""
    name, _, kind = qualified.partition("_")
    if name not in BACKENDS or kind != "ForkProcess":
        raise AttributeError(qualified)
    body = {"__module__": __name__, "__qualname__": qualified, "_winsafe_like_fork": True}
    return type(kind, (get_backend(name).context.SpawnProcess,), body)


def _default_is_fork(backend: Backend) -> bool:
    chosen = backend.context._default_context._actual_context
    return chosen is not None and hasattr(chosen.Process, "_winsafe_like_fork")


def _is_importing(backend: Backend) -> bool:
    return hasattr(backend.process.current_process(), "_inheriting")


def asks_for_fork(backend: Backend, process: Any) -> bool:
    follows_default = getattr(process, "_start_method", None) is None
    return hasattr(process, "_winsafe_like_fork") or (follows_default and _default_is_fork(backend))


def get_context(backend: Backend, stock: Callable[..., Any]) -> Callable[..., Any]:
    def get_context(self: object, method: str | None = None) -> Any:
        if settings.installed and method in _SUBSTITUTES:
            from .._state.conditions import handles_value_error

            if settings.like_fork or not handles_value_error():  # Else it has a way of its own for Windows.
                return _substitute(backend, method)
        try:
            return stock(self, method)
        except ValueError as error:
            if settings.installed and method in _SUBSTITUTES:
                vars(error)["__notes__"] = [
                    "To have it all the same, use winsafe_mp.install(like_fork=True)."
                ]
            raise

    return get_context


def set_start_method(backend: Backend, stock: Callable[..., None]) -> Callable[..., None]:
    def set_start_method(self: Any, method: str | None, force: bool = False) -> None:
        # A worker is told its method before it imports anything, so the script's own call comes second.
        in_worker = backend.process.parent_process() is not None
        again = (
            (in_worker or _default_is_fork(backend)) and settings.installed and _substitute(backend, method)
        )
        if force or self._actual_context is None or not (again or _is_importing(backend)):
            stock(self, method, force)

    return set_start_method
