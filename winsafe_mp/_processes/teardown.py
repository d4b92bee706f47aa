"""End a set of processes in bounded time, without losing what they have queued."""

from __future__ import annotations

import queue
import sys
import time
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from .._base.backend import BACKENDS, get_backend
from .._base.settings import check_seconds
from .._watch import connection
from .._watch.ends import TICK
from .._watch.wire import Ticker, Wire
from .queue import SafeQueue

_TERMINATE_SECONDS = 2.0
_KILL_SECONDS = 5.0
_QUIET_SECONDS = 0.1


def shutdown(processes: Iterable[Any], queues: Iterable[Any] = (), *, timeout: float = 10.0) -> list[Any]:
    """Drain `queues` while `processes` finish; after `timeout` seconds terminate them, then kill them.

    A child cannot exit until what it has queued is read, so a plain `join()` can deadlock. Tell the
    workers to stop first, in your own way, and pass only the queues that this process reads.

    Returns:
        The items that were still queued: those of the first queue in order, then the second's, and so on.
    """
    deadline = time.monotonic() + check_seconds(timeout, "timeout")
    running = [each for each in _listed(processes, "processes") if _started(each)]
    drains = [Drain(each) for each in _listed(queues, "queues")]
    while (running := [each for each in running if each.is_alive()]) and time.monotonic() < deadline:
        if not _take(drains, min(deadline, time.monotonic() + 0.05)):
            running[0].join(0.005 if drains else min(0.1, max(deadline - time.monotonic(), 0)))
    stop(running)
    # What is left is finite, unless a process that was not listed goes on putting.
    last, limit = time.monotonic(), time.monotonic() + max(timeout, _KILL_SECONDS)
    while drains and (now := time.monotonic()) < limit:
        if _take(drains, now + 0.05):
            last = time.monotonic()
        elif now - last > (_TERMINATE_SECONDS if any(each.pending() for each in drains) else _QUIET_SECONDS):
            break
        else:
            time.sleep(0.002)
    for problem in (problem for each in drains for problem in each.problems):
        warnings.warn(f"During shutdown(), {problem}", RuntimeWarning, stacklevel=2)
    return [item for each in drains for item in each.items]


def stop(processes: Sequence[Any]) -> None:
    """Terminate `processes`, and kill those that ignore it."""
    for method, seconds in (("terminate", _TERMINATE_SECONDS), ("kill", _KILL_SECONDS)):
        alive = [each for each in processes if each.is_alive()]
        for each in alive:
            getattr(each, method)()
        deadline = time.monotonic() + seconds
        for each in alive:
            each.join(max(deadline - time.monotonic(), 0))
            _await_death(each, deadline)


def _await_death(process: Any, deadline: float) -> None:
    """On Windows before 3.12, `join()` returns at once after `terminate()`, while files are still open."""
    from multiprocessing.connection import wait

    if process.exitcode is not None and sys.platform == "win32":
        wait([process.sentinel], max(deadline - time.monotonic(), 0))


def _take(drains: list[Drain], until: float) -> bool:
    return any([each.take(until) for each in drains])  # noqa: C419 - every queue gets its turn.


def _listed(value: Iterable[Any], name: str) -> list[Any]:
    if hasattr(value, "is_alive") or hasattr(value, "put"):
        return [value]
    if not isinstance(value, Iterable):
        raise TypeError(f"shutdown() takes a list of {name}, not {value!r}.")
    return list(value)


def _started(process: Any) -> bool:
    if not hasattr(process, "terminate") or not hasattr(process, "is_alive"):
        raise TypeError(f"shutdown() takes processes as its first argument, not {process!r}.")
    try:
        return process.pid is not None
    except ValueError:  # It has been closed already.
        return False


# Take what is ready from a queue of any kind, without ever waiting on a message that was cut off.

_STALLED_FOR = 3.0


class _CutOffTimer:
    def __init__(self) -> None:
        self._since = time.monotonic()

    def tick(self) -> float:
        if time.monotonic() - self._since > _STALLED_FOR:
            raise TimeoutError("a message was cut off when its sender ended")
        return TICK


class _BoundedWire(Wire):
    def _winsafe_wait(self) -> AbstractContextManager[Ticker]:
        return nullcontext(_CutOffTimer())

    def __del__(self) -> None:
        """The handle is borrowed."""


class Drain:
    def __init__(self, source: Any) -> None:
        modules = [str(kind.__module__).partition(".") for kind in type(source).__mro__]
        package = next((name for name, _, module in modules if name in BACKENDS and module == "queues"), None)
        if package is None and not callable(getattr(source, "get_nowait", None)):
            raise TypeError(f"shutdown() takes queues as its second argument, not {source!r}.")
        self.source, self._backend = source, package and get_backend(package)
        self.items: list[Any] = []
        self.problems: list[str] = []
        self._broken = False

    def take(self, until: float) -> bool:
        """Collect what is ready, stopping at the time `until`. Return whether there was anything."""
        took = False
        try:
            for data in self._ready():
                took = True
                self._keep(data)
                if time.monotonic() > until:
                    break
        except (OSError, EOFError) as error:
            self._broken = True
            self.problems.append(f"a queue could not be read to its end: {error}")
        return took

    def pending(self) -> bool:
        """Has this process put items that are not in the pipe yet?"""
        return not self._broken and bool(getattr(self.source, "_buffer", None))

    def _keep(self, data: Any) -> None:
        try:
            self.items.append(self._backend.reduction.ForkingPickler.loads(data) if self._backend else data)
        except Exception as error:  # One bad item must not cost the others.
            self.problems.append(f"an item could not be unpickled: {error!r}")

    def _ready(self) -> Iterator[Any]:
        source = self.source
        while not self._broken:
            if not self._backend:  # A manager's queue.
                try:
                    yield source.get_nowait()
                except queue.Empty:
                    return
            elif source._reader.closed:
                return
            elif isinstance(source, SafeQueue):
                received: list[bytes] = []
                if not source._receive(0.001, received):
                    return
                yield received[0]
            elif (data := self._from_stock()) is not None:
                yield data
            else:
                return

    def _from_stock(self) -> bytes | None:
        source = self.source
        assert self._backend
        # A reader that holds the lock is alive and reading, or dead; either way it is not ours to take.
        if not source._reader.poll() or not source._rlock.acquire(True, TICK):
            return None
        try:
            if not source._reader.poll():
                return None
            data: bytes = connection.borrow(self._backend, source._reader, _BoundedWire, TICK).recv_bytes()
        finally:
            source._rlock.release()
        if hasattr(source, "_sem"):
            source._sem.release()
        return data
