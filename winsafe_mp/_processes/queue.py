"""A queue that raises instead of waiting for the dead, and that a killed user cannot jam.

It differs from the stock queue in four ways. Items are pickled in `put()`, so errors reach the
caller. Every wait ticks. Readers wait outside the read lock, so a killed one seldom holds it. And
the lock holders are on record, so that a message torn by a killed writer can be cleared away.
"""

from __future__ import annotations

import functools
import operator
import os
import queue
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from .crash import printing
from .crash.record import Worker
from .patches import connection, launch
from .patches.apply import attach
from .patches.backend import Backend
from .patches.wire import Ticker, Wire
from .watch import peers
from .watch.peers import End, Wait

__all__ = ["SafeJoinableQueue", "SafeQueue"]

_READER, _WRITER = 0, 1
_UNREAD_FOR = 3.0  # Seconds that an exiting process waits for a reader when it knows of none.


class _QueueWire(Wire):
    _winsafe_ticker: Ticker  # Set by whoever holds the lock.

    def _winsafe_wait(self) -> AbstractContextManager[Ticker]:
        return nullcontext(self._winsafe_ticker)


class _Torn(Exception):
    """The writer of the message being read is dead."""


class _Calls:
    def __init__(self, tick: Callable[[], None]) -> None:
        self.tick = tick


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
        super().__init__(maxsize, ctx=ctx)  # type: ignore[call-arg]
        self._set_up(self._backend.module("heap").BufferWrapper(16), End())
        self._owners[_READER] = self._owners[_WRITER] = 0

    def __getstate__(self) -> tuple[Any, ...]:
        stock = super().__getstate__()  # type: ignore[misc, unused-ignore]
        return stock, self._memory, launch.hand_over(self._winsafe_end)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        attach(self._backend.name)
        super().__setstate__(state[0])  # type: ignore[misc]
        self._set_up(state[1], End(inherited=state[2]))

    def _set_up(self, memory: Any, end: End) -> None:
        self._memory, self._winsafe_end = memory, end
        self._owners = memory.create_memoryview().cast("q")
        self._getters: set[int] = set()
        end.holds_lock = functools.partial(operator.contains, self._owners)
        for each in (self._reader, self._writer):
            connection.convert(self._backend, each, _QueueWire, end.tick)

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
        if attempt(0):
            return True
        if not block:
            return False
        end = self._winsafe_end
        deadline = float("inf") if timeout is None else time.monotonic() + timeout
        with Wait(end, forever=timeout is None) as wait:
            while (left := deadline - time.monotonic()) > 0:
                if attempt(min(left, end.tick)):
                    return True
                if not (getting and self._buffer):  # This process's own items are still on their way.
                    wait.tick()
                if dead := self._dead_owner(_READER):  # It took half a message with it.
                    raise printing.raised(dead, "while it read from this queue, which cannot be used again,")
        return False

    def _dead_owner(self, role: int) -> Worker | None:
        pid = self._owners[role]
        for worker in self._winsafe_end.holders if pid else ():
            if worker.pid == pid:
                worker.refresh()
                return worker if worker.exitcode is not None and self._owners[role] == pid else None
        return None

    def _receive(self, seconds: float, received: list[bytes]) -> bool:
        if not self._reader.poll(seconds):
            if seconds and self._dead_owner(_WRITER):
                self._clear_torn_write()
            return False
        if not self._rlock.acquire(True, seconds or peers.TICK):
            return False
        try:
            self._owners[_READER] = os.getpid()
            if not self._reader.poll():  # Another reader was first.
                return False
            with Wait(self._winsafe_end) as wait:
                self._reader._winsafe_ticker = _Calls(lambda: self._mid_message(wait))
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

    def _mid_message(self, wait: Wait) -> None:
        if self._dead_owner(_WRITER):
            if not self._reader.poll():
                raise _Torn
        else:
            wait.tick()

    def _clear_torn_write(self) -> None:
        """Free the lock of a dead writer, once all that it wrote has been read."""
        with _repair:
            other_reader = self._owners[_READER] not in (0, os.getpid())
            if not other_reader and self._dead_owner(_WRITER) and not self._reader.poll():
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
            self._jointhread = finalize(feeder, _join, [feeder.thread], exitpriority=-5)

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


_repair = threading.Lock()


def _join(thread: threading.Thread) -> None:
    if thread.is_alive() and thread is not threading.current_thread():
        thread.join()


class _Unread(Exception):
    """Nobody will ever read what is still to be sent."""


class _Feeder:
    """Moves pickled items into the pipe. It holds no reference to its queue, which can be collected."""

    def __init__(self, owner: SafeQueue) -> None:
        self._items, self._changed = owner._buffer, owner._notempty
        self._reader, self._writer, self._wlock = owner._reader, owner._writer, owner._wlock
        self._owners, self._end, self._getters = owner._owners, owner._winsafe_end, owner._getters
        self._memory = owner._memory  # Or the heap would hand `_owners` to someone else.
        self._stopping = self.finished = self._abandoned = False
        self._sending = threading.Lock()
        self.thread = threading.Thread(target=self._run, name=peers.FEEDER, daemon=True)
        self.inline = peers.exiting()
        if not self.inline:
            try:
                self.thread.start()
            except RuntimeError:  # Python 3.12 starts no thread from an `atexit` hook.
                self.inline = True

    def stop(self) -> None:
        with self._changed:
            self._stopping = True
            self._changed.notify()

    def _run(self) -> None:
        while not self.finished:
            with self._changed:
                self._changed.wait_for(lambda: self._items or self._stopping)
                self.finished = not self._items
            self.flush()
        # The stock feeder closes the pipe under any thread that reads it, which is the storm at exit.
        if not peers.exiting() and not self._getters:
            self._reader.close()
            self._writer.close()

    def flush(self) -> None:
        with self._sending:
            try:
                while self._items:
                    if self._abandoned:
                        raise _Unread
                    self._send(self._items[0])
                    self._items.popleft()
            except _Unread:
                count, self._abandoned = len(self._items), True
                self._items.clear()
                warnings.warn(
                    f"{count} item(s) put on a queue were never delivered: no process is left to read them. "
                    "winsafe_mp.shutdown(processes, [queue]) collects what is still queued.",
                    RuntimeWarning,
                    stacklevel=1,
                )

    def _send(self, data: memoryview) -> None:
        with Wait(self._end) as wait:
            stalled: list[float] = []
            ticker = self._writer._winsafe_ticker = _Calls(lambda: self._stalled(wait, stalled))
            if self._wlock is None:  # Windows delivers a message whole, so it needs no lock.
                self._writer.send_bytes(data)
                return
            while not self._wlock.acquire(True, self._end.tick):
                ticker.tick()
            try:
                self._owners[_WRITER] = os.getpid()
                self._writer.send_bytes(data)
            finally:
                self._owners[_WRITER] = 0
                self._wlock.release()

    def _stalled(self, wait: Wait, since: list[float]) -> None:
        """Give up only once the queue is closed or the process exits. Until then a reader may yet come."""
        if not (self._stopping or self.inline):
            return
        end = self._end
        if wait.verdict():
            raise _Unread
        if peers.exiting() and end.inherited is None and all(worker.over for worker in end.holders):
            since.append(time.monotonic())
            if since[-1] - since[0] > _UNREAD_FOR and not peers.any_children() and not end.escaped:
                raise _Unread
