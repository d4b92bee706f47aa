"""The safe context, and the default one's `Process`, `Pipe` and `Queue`."""

from __future__ import annotations

import multiprocessing
from typing import TYPE_CHECKING, Any

from .classes import context_for
from .patches.backend import BACKENDS

if TYPE_CHECKING:
    from multiprocessing.context import SpawnContext

__all__ = ["Pipe", "Process", "Queue", "get_context"]


def get_context(method: str | None = "spawn", *, backend: str = "multiprocessing") -> SpawnContext:
    """Return a whole `multiprocessing` context whose processes, pipes, queues and pools end cleanly.

    It needs no `install()`. Pass it as `mp_context=` to a `ProcessPoolExecutor`, or as
    `multiprocessing_context=` to a torch `DataLoader`.

    Args:
        method: "spawn", which works everywhere, or "fork" or "forkserver" where they exist.
        backend: "multiprocess" pickles with dill, so lambdas can go through queues and pools too.
    """
    if backend not in BACKENDS:
        raise ValueError(f"backend must be 'multiprocessing' or 'multiprocess', not {backend!r}.")
    method = "spawn" if method is None else method
    try:
        multiprocessing.get_context(method)
    except ValueError as error:
        methods = ", ".join(multiprocessing.get_all_start_methods())
        raise ValueError(f"{error}. This platform's start methods are: {methods}.") from None
    context: Any = context_for(backend, method)
    return context  # type: ignore[no-any-return]


_default = get_context()
Pipe = _default.Pipe
Queue = _default.Queue
if TYPE_CHECKING:
    from multiprocessing.context import SpawnProcess as Process
else:
    Process = _default.Process
