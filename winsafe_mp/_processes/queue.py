"""A queue that raises instead of waiting for the dead, and that a killed user cannot jam.

It differs from the stock queue in four ways. Items are pickled in `put()`, so errors reach the
caller. Every wait checks the workers. Readers wait outside the read lock, so a killed one seldom holds it.
And the pids of the lock holders are shared, so that half a message from a killed writer can be cleared away.
"""

from __future__ import annotations

import os
import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from .._base.backend import Backend
from .._base.errors import WorkerDied
from .._base.machine import is_running
from .._crash import printing
from .._crash.children import remembered
from .._patches import protect
from .._watch import connection
from .._watch.blocking import FEEDER
from .._watch.ends import TICK, Channel, End
from .._watch.feeders import join_feeder, warn_undelivered
from .._watch.wait import Wait, WriteLock

_READER, _WRITER = 0, 1


class _Torn(Exception):
    """The writer of the message being read is dead."""


class SafeQueue:
    """A mixin for a backend's `Queue`."""

    _backend: Backend
    _reader: Any
    _writer: Any
    _rlock: Any
    _wlock: Any
    _sem: Any
    _closed: bool
    _buffer: deque[Any]
    _notempty: threading.Condition
    _joincancelled: bool

    def __init__(self, maxsize: int = 0, *, ctx: Any) -> None:
        protect(self._backend.name)
        super().__init__(maxsize, ctx=ctx)  # type: ignore[call-arg]
        self._set_up(self._backend.heap.BufferWrapper(16))
        self._owners[_READER] = self._owners[_WRITER] = 0

    def __getstate__(self) -> tuple[Any, ...]:
        return super().__getstate__(), self._memory  # type: ignore[misc, unused-ignore]

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        protect(self._backend.name)
        super().__setstate__(state[0])  # type: ignore[misc]
        self._set_up(state[1])

    def _set_up(self, memory: Any) -> None:
        self._memory, self._owners = memory, memory.create_memoryview().cast("q")
        self._getters: set[int] = set()
        self._unfinished: dict[tuple[int, bool], tuple[Wait | None, object]] = {}
        for each in (self._reader, self._writer):
            if not hasattr(each, "_winsafe_end"):  # It came from a process that does not watch this one.
                End(each, Channel.QUEUE, needs_failure=False).is_unwatched = True
            each._winsafe_end.needs_failure = False
            connection.watch(each._winsafe_end)

    def put(self, obj: object, block: bool = True, timeout: float | None = None) -> None:
        self._check_open()
        data = self._backend.reduction.ForkingPickler.dumps(obj)
        put: Callable[..., None] = super().put  # type: ignore[misc]

        def attempt(seconds: float) -> bool:
            try:
                put(data, seconds > 0, seconds or None)
            except queue.Full:
                return False
            return True

        if not self._until(attempt, block, timeout):
            raise queue.Full
        feeder = self._feeder
        if feeder.finished or feeder.inline:  # The process is exiting, and no thread will send this.
            feeder.flush()

    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        self._check_open()
        received: list[bytes] = []
        self._getters.add(threading.get_ident())
        try:
            if not self._until(
                lambda seconds: self._receive(seconds, received), block, timeout, getting=True
            ):
                raise queue.Empty
        finally:
            self._getters.discard(threading.get_ident())
        return self._backend.reduction.ForkingPickler.loads(received[0])

    def _check_open(self) -> None:
        if self._closed:
            raise ValueError(f"Queue {self!r} is closed")

    def _until(
        self, attempt: Callable[[float], bool], block: bool, timeout: float | None, getting: bool = False
    ) -> bool:
        """Repeat `attempt(seconds)` until it succeeds or the time is up. Raise if it never can."""
        # Calls with short timeouts share one `Wait`, and so its proof, until an item or a new worker comes.
        key = threading.get_ident(), getting
        wait, holders = self._unfinished.pop(key, (None, None))
        if attempt(0):
            return True
        if not block:
            return False
        end = (self._reader if getting else self._writer)._winsafe_end
        deadline = float("inf") if timeout is None else time.monotonic() + timeout
        if timeout is None or wait is None or holders is not end.far.holders:
            wait = Wait(end, forever=timeout is None)
        with wait:
            while (left := deadline - time.monotonic()) > 0:
                if attempt(min(left, wait.seconds)):
                    return True
                if not (getting and self._buffer):  # This process's own items are still on their way.
                    wait.tick()
                if pid := self._dead_owner(_READER):  # It died with half a message read.
                    raise _reader_died(end, pid)
        self._unfinished[key] = wait, end.far.holders
        return False

    def _dead_owner(self, role: int) -> int | None:
        pid: int = self._owners[role]
        return pid if pid and not is_running(pid) and self._owners[role] == pid else None

    def _receive(self, seconds: float, received: list[bytes]) -> bool:
        if not self._reader.poll(seconds):
            if seconds and self._dead_owner(_WRITER) and self._rlock.acquire(False):
                try:
                    self._clear_torn_write()
                finally:
                    self._rlock.release()
            return False
        if not self._rlock.acquire(True, seconds or TICK):
            return False
        try:
            self._owners[_READER] = os.getpid()
            if not self._reader.poll():  # Another reader was first.
                return False
            with Wait(self._reader._winsafe_end) as wait:
                self._reader._winsafe_ticker = SimpleNamespace(tick=lambda: self._mid_message(wait))
                received.append(self._reader.recv_bytes())
        except _Torn:
            self._clear_torn_write()
            return False
        except EOFError as error:  # On Windows, the rest of a message went with its killed writer.
            if error.args:
                raise
            return False
        finally:
            self._reader._winsafe_ticker = None
            self._owners[_READER] = 0
            self._rlock.release()
        self._sem.release()
        return True

    def _mid_message(self, wait: Wait) -> float:
        if not self._dead_owner(_WRITER):
            wait.tick()
        elif not self._reader.poll():
            raise _Torn
        return TICK

    def _clear_torn_write(self) -> None:
        """Free a dead writer's lock once all that it wrote is read. The caller must hold the read lock."""
        if self._dead_owner(_WRITER) and not self._reader.poll():
            self._owners[_WRITER] = 0
            self._wlock.release()

    def _start_thread(self) -> None:
        self._buffer.clear()
        feeder = self._feeder = _Feeder(self)
        self._thread = feeder.thread
        finalize = self._backend.util.Finalize
        # The same priorities as the stock queue: stop early, but wait only after the children are gone.
        self._close = finalize(self, feeder.stop, exitpriority=10)
        if not self._joincancelled:
            self._jointhread = finalize(feeder, _join, [feeder.thread, self._backend], exitpriority=-5)

    def close(self) -> None:
        fed = getattr(self, "_thread", None) is not None
        super().close()  # type: ignore[misc]
        if not fed and not self._getters:
            self._reader.close()
            self._writer.close()


class SafeJoinableQueue(SafeQueue):
    """A mixin for a backend's `JoinableQueue`."""

    _cond: Any
    _unfinished_tasks: Any

    def join(self) -> None:
        def done(seconds: float) -> bool:
            with self._cond:
                if seconds and not self._unfinished_tasks._semlock._is_zero():
                    self._cond.wait(seconds)
                return bool(self._unfinished_tasks._semlock._is_zero())

        self._until(done, True, None)


def _reader_died(end: End, pid: int) -> WorkerDied:
    during = "while it read from this queue, which cannot be used again,"
    for worker in (*end.far.holders, *remembered()):
        if worker.pid == pid:
            worker.wait(1)
            return printing.raised(worker, during)
    return WorkerDied(pid=pid, summary=f"A process (pid {pid}) died {during.rstrip(',')}.")


def _join(thread: threading.Thread, backend: Backend) -> None:
    if thread.is_alive() and thread is not threading.current_thread():
        join_feeder(thread, at_exit=backend.util.is_exiting())


class _Feeder:
    """Moves pickled items into the pipe. It holds no reference to its queue, which can be collected."""

    def __init__(self, owner: SafeQueue) -> None:
        self._items, self._changed = owner._buffer, owner._notempty
        self._reader, self._writer = owner._reader, owner._writer
        self._wlock = owner._wlock and WriteLock(owner._wlock, owner._writer)
        self._owners, self._getters, self._exiting = (
            owner._owners,
            owner._getters,
            owner._backend.util.is_exiting,
        )
        self._memory = owner._memory  # Kept, or the heap would reuse the memory behind `_owners`.
        self._stopping = self.finished = self._abandoned = False
        self._sending = threading.Lock()
        self.thread = threading.Thread(
            target=self._feed, args=(self._items, self._changed), name=FEEDER, daemon=True
        )
        self.inline = self._exiting()
        if not self.inline:
            try:
                self.thread.start()
            except RuntimeError:  # Python 3.12 starts no thread from an `atexit` hook.
                self.inline = True

    def stop(self) -> None:
        with self._changed:
            self._stopping = True
            self._changed.notify()

    def _feed(self, items: deque[Any], changed: threading.Condition) -> None:
        """Send items until stopped. `_base.threads` reads the two arguments to tell whether this is idle."""
        while not self.finished:
            with changed:
                while not items and not self._stopping:
                    changed.wait()
                self.finished = not items
            self.flush()
        # The stock feeder closes the pipe even under a thread that reads it, which gives tracebacks at exit.
        if not self._exiting() and not self._getters:
            self._reader.close()
            self._writer.close()

    def flush(self) -> None:
        with self._sending:
            try:
                while self._items and not self._abandoned:
                    self._send(self._items[0])
                    self._items.popleft()
            except EOFError:  # Nobody will ever read it.
                self._abandoned = True
            if self._abandoned and self._items:
                warn_undelivered(f"{len(self._items)} item(s)")
                self._items.clear()

    def _send(self, data: memoryview) -> None:
        if self._wlock is None:  # Windows delivers a message whole, so it needs no lock.
            self._writer.send_bytes(data)
            return
        self._wlock.acquire()
        try:
            self._owners[_WRITER] = os.getpid()
            self._writer.send_bytes(data)
        finally:
            self._owners[_WRITER] = 0
            self._wlock.release()
