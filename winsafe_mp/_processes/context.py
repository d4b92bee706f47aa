"""The safe context, its classes for each backend, and the default one's `Process`, `Pipe` and `Queue`."""

from __future__ import annotations

import functools
import multiprocessing
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

from .._base.backend import BACKENDS, Backend, get_backend
from .._base.settings import disabled
from .._patches import engine, protect
from .._patches.fork_contexts import stock_context

if TYPE_CHECKING:
    from multiprocessing.context import SpawnContext
    from multiprocessing.context import SpawnProcess as Process

    from .._start.plan import Facts

    Pipe, Queue = SpawnContext().Pipe, SpawnContext().Queue

__all__ = ["Pipe", "Process", "Queue", "get_context", "make_process"]


def _made_once(make: Callable[[str, str], Any]) -> Callable[[str, str], Any]:
    """With only a cache, two threads could each make a class, and pickle would find just one of them."""
    cached = functools.cache(make)

    def made(name: str, kind: str) -> Any:
        import_module(name)  # Outside the lock, which another thread's import of it may need.
        with engine.lock:
            return cached(name, kind)

    return made


@_made_once
def _safe_class(name: str, kind: str) -> Any:
    """Return our "Queue" or "JoinableQueue" for a backend, or its process for a start method."""
    backend = get_backend(name)
    body: dict[str, object] = {"__module__": __name__, "__qualname__": f"{name}_{kind}"}
    if kind in ("Queue", "JoinableQueue"):
        from .queue import SafeJoinableQueue, SafeQueue

        bases = SafeQueue if kind == "Queue" else SafeJoinableQueue, getattr(backend.queues, kind)
    else:
        stock = stock_context(backend, kind).Process

        def start(self: Any) -> None:
            protect(name)
            stock.start(self)

        return type(stock.__name__, (stock,), {**body, "_winsafe_own": True, "start": start})
    return type(kind, bases, {**body, "_backend": backend})


def __getattr__(qualified: str) -> Any:
    """Give the default context's classes on first use, and let pickle find those of `_safe_class`."""
    if qualified in ("Pipe", "Process", "Queue"):
        return getattr(context_for("multiprocessing", "spawn"), qualified)  # Each patches when it is used.
    name, _, kind = qualified.partition("_")
    if name not in BACKENDS:
        raise AttributeError(qualified)
    return _safe_class(name, kind)


def make_process(name: str, facts: Facts, /, **arguments: Any) -> Any:
    """Return a process of this backend for our own use. Its start is planned from `facts`."""
    process = _safe_class(name, facts.method)(**arguments, daemon=facts.is_daemon)
    process._winsafe_facts = facts
    return process


class _SafeContext:
    _backend: Backend
    _method: str

    def get_context(self, method: str | None = None) -> Any:
        return self if method is None else _in_use(self._backend.name, method)

    def Pipe(self, duplex: bool = True) -> Any:
        """Return the two ends of a pipe. A wait on it for a failed worker raises `WorkerDied`."""
        protect(self._backend.name)
        return self._backend.connection.Pipe(duplex)

    def Queue(self, maxsize: int = 0) -> Any:
        """Return a queue whose `put` pickles at once, and whose hopeless waits raise `WorkerDied`."""
        return _safe_class(self._backend.name, "Queue")(maxsize, ctx=self)

    def JoinableQueue(self, maxsize: int = 0) -> Any:
        return _safe_class(self._backend.name, "JoinableQueue")(maxsize, ctx=self)

    def Pool(self, *args: Any, **kwargs: Any) -> Any:
        protect(self._backend.name)
        return super().Pool(*args, **kwargs)  # type: ignore[misc]

    def __reduce__(self) -> tuple[Any, ...]:
        return _in_use, (self._backend.name, self._method)


@_made_once
def context_for(name: str, method: str) -> Any:
    backend = get_backend(name)
    stock = type(stock_context(backend, method))
    body = {"__module__": "winsafe_mp", "_backend": backend, "_method": method}
    body["Process"] = _safe_class(name, method)
    return type(stock.__name__, (_SafeContext, stock), body)()


def _in_use(name: str, method: str) -> Any:
    """Return our context, after applying the patches: locks and managers made before are not watched."""
    context = context_for(name, method)
    if not disabled():
        protect(name)
    return context


def get_context(method: str | None = "spawn", *, backend: str = "multiprocessing") -> SpawnContext:
    """Return a whole `multiprocessing` context whose processes, pipes, queues and pools end cleanly.

    It needs no `install()`. Pass it as `mp_context=` to a `ProcessPoolExecutor`, or as
    `multiprocessing_context=` to a torch `DataLoader`.

    Args:
        method: "spawn", "fork" or "forkserver". On Windows all three spawn, and with "fork" the
            workers get the parent's globals.
        backend: "multiprocessing", or "multiprocess", which pickles with dill.
    """
    if backend not in BACKENDS:
        raise ValueError(f"backend must be 'multiprocessing' or 'multiprocess', not {backend!r}.")
    method = "spawn" if method is None else method
    try:
        context: Any = _in_use(backend, method)
    except ValueError as error:
        methods = ", ".join(multiprocessing.get_all_start_methods())
        raise ValueError(f"{error}. This platform's start methods are: {methods}.") from None
    return context  # type: ignore[no-any-return]
