"""The contexts that stand for "fork" and "forkserver" on Windows, which has neither."""

from __future__ import annotations

import functools
import sys
from typing import Any

from .._base import log
from .._base.backend import BACKENDS, Backend, get_backend, loaded_backends

_SUBSTITUTES = {
    "fork": "workers are spawned, and get the parent's globals as they would from a fork",
    "forkserver": "workers are spawned",
}


def stock_context(backend: Backend, method: str) -> Any:
    """Return the backend's context for `method`, or the one that stands for it on Windows."""
    return substitute(backend, method) or backend.context._default_context.get_context(method)


def substitute(backend: Backend, method: str | None) -> Any:
    return _context(backend.name, method) if sys.platform == "win32" and method in _SUBSTITUTES else None


@functools.cache
def _context(name: str, method: str) -> Any:
    backend = get_backend(name)
    in_worker = any(each.process.parent_process() or each.is_importing_script() for each in loaded_backends())
    if not in_worker and log.is_first_time(("start method", method)):
        log.info(f"Windows has no start method {method!r}, so {_SUBSTITUTES[method]}")
    spawn = backend.context._concrete_contexts["spawn"]
    if method == "forkserver":
        return spawn
    # The context and its process still report "spawn", since libraries choose what to do by that name.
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
