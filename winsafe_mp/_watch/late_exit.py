"""Hook into multiprocessing's exit, and keep pipes and processes usable for later `__del__` methods."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from .._base import log
from .._base.backend import Backend
from .._crash import hooks, printing
from . import exit
from .broken_pipe import clean_end
from .connection import WatchedConnection
from .ends import Channel, open_ends


@functools.cache
def hook_into_exit(backend: Backend, pid: int) -> None:
    """Register our exit steps, once per `pid`: a forked child has none of its parent's finalizers."""
    # multiprocessing runs priorities of 0 and more before it terminates daemons, and the rest after.
    backend.util.Finalize(None, exit.before_exit, exitpriority=100)
    backend.util.Finalize(None, _after_exit, (backend,), exitpriority=-1)


def _after_exit(backend: Backend) -> None:
    printing.flush()
    _keep_pipes_usable()
    _keep_processes_usable(backend)


def _keep_processes_usable(backend: Backend) -> None:
    """At exit, keep `join()` working for a `__del__` that runs after the modules' globals are wiped."""
    for process in list(backend.process._dangling):
        if hasattr(popen := process._popen, "_winsafe_worker") and popen.returncode is not None:
            vars(process).update(join=lambda timeout=None: None, is_alive=lambda: False)
            vars(popen).update(
                poll=lambda code=popen.returncode: code, terminate=lambda: None, kill=lambda: None
            )


def _keep_pipes_usable() -> None:
    for end in open_ends():
        if isinstance(connection := end.owner, WatchedConnection):
            _keep_usable(
                connection,
                type(connection).__bases__[-1],
                end.channel is Channel.PIPE and exit.is_explained_elsewhere(end.far),
            )


def _keep_usable(connection: Any, stock: type, ended_quietly: bool) -> None:
    """Prepare a pipe end for `__del__` methods, which may run after this package's globals have been wiped.

    The methods that are set here therefore use only their closure, and fall back on the stock ones.
    If the worker at the other end has `ended_quietly`, sends are dropped and reads raise an unprinted error.
    """
    finalizing, silent_eof = sys.is_finalizing, hooks.harmless(EOFError()) if ended_quietly else None
    if ended_quietly:
        log.debug(f"{clean_end(connection._winsafe_end.far)} Messages to it during exit are dropped.")

    def late(name: str) -> Callable[..., Any]:
        def method(*args: Any, **kwargs: Any) -> Any:
            if not finalizing():
                return getattr(connection.__class__, name)(connection, *args, **kwargs)
            connection.__class__ = stock  # No other thread runs any more.
            if silent_eof is None or name == "close":
                return getattr(stock, name)(connection, *args, **kwargs)
            if name.startswith("send"):
                return None
            raise silent_eof

        return method

    for name in ("send", "send_bytes", "recv", "recv_bytes", "recv_bytes_into", "poll", "close"):
        setattr(connection, name, late(name))
