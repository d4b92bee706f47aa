"""Take what is ready from a queue of any kind, without ever waiting on a message that was cut off."""

from __future__ import annotations

import queue
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from .._base.backend import BACKENDS, get_backend
from .._watch import connection
from .._watch.ends import TICK
from .._watch.wire import Ticker

if sys.platform == "win32":
    from .._watch.wire_windows import Wire
else:
    from .._watch.wire_unix import Wire
from .queue import SafeQueue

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
        """Do not close the handle, which belongs to the queue's own connection."""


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
