"""Watch stock locks and queues, and empty a queue for a worker that cannot exit."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections import deque
from collections.abc import Callable, Collection, Iterable
from typing import Any

from .._base import forks
from .._base.backend import Backend
from .._base.timer import Timer
from .._crash.record import Worker
from .._start import handover
from .._watch import blocking, connection
from .._watch.ends import TICK, Channel, End, by_token
from .._watch.wait import Wait, join_feeder

# Watch stock locks and semaphores. Events, conditions, barriers and queues are made of them.

_MARK = "winsafe_mp"


def watched(acquire: Callable[[bool, float], bool], end: End) -> bool:
    """Take a lock, in a wait that is ended if it is hopeless."""
    if not acquire(True, end.tick):
        with Wait(end) as wait:
            while not acquire(True, wait.tick()):
                pass
    return True


def make_methods(backend: Backend, stock: Callable[[Any], None]) -> Callable[[Any], None]:
    def _make_methods(self: Any) -> None:
        stock(self)
        stock_acquire, end = self._semlock.acquire, End(self, Channel.LOCK, needs_failure=True)

        def acquire(block: bool = True, timeout: float | None = None) -> bool:
            if timeout is None and block:
                return stock_acquire(False) or watched(stock_acquire, end)
            return stock_acquire(block, timeout)  # type: ignore[no-any-return]

        self.acquire = acquire

    return _make_methods


def enter(backend: Backend, stock: Callable[[Any], bool]) -> Callable[[Any], bool]:
    def __enter__(self: Any) -> bool:
        if self._semlock.acquire(False):
            return True
        end = getattr(self, "_winsafe_end", None)  # One that was made before `install()` has none.
        return watched(self._semlock.acquire, end) if end else stock(self)

    return __enter__


def getstate(backend: Backend, stock: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def __getstate__(self: Any) -> Any:
        state, end = stock(self), getattr(self, "_winsafe_end", None)
        token = handover.hand_over(end) if end else None
        if start := handover.current():
            start.worker.kept.append(self)
        return state if token is None else (_MARK, token, state)

    return __getstate__


def setstate(backend: Backend, stock: Callable[[Any, Any], None]) -> Callable[[Any, Any], None]:
    def __setstate__(self: Any, state: Any) -> None:
        marked = state[0] == _MARK
        stock(self, state[2] if marked else state)
        self._winsafe_end.inherited, self._winsafe_end.escaped = state[1] if marked else None, not marked

    return __setstate__


# A stock queue's pipe and locks are watched like any others. This marks them, and lets the exit end.


def init(backend: Backend, stock: Callable[..., None]) -> Callable[..., None]:
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        stock(self, *args, **kwargs)
        for name in ("_reader", "_writer", "_rlock", "_wlock", "_sem"):
            if end := getattr(getattr(self, name, None), "_winsafe_end", None):
                end.channel, end.needs_failure = Channel.QUEUE, True
                if name == "_reader":
                    queues[end] = weakref.ref(self)

    return __init__


def finalize_join(backend: Backend, stock: Callable[[Any], None]) -> Callable[[Any], None]:
    def _finalize_join(reference: Any) -> None:
        if (feeder := reference()) and feeder is not threading.current_thread():
            join_feeder(feeder, at_exit=backend.util.is_exiting())
        stock(reference)

    return _finalize_join


class WriteLock:
    """A queue's write lock, for its feeder. Where locks are not watched, the wait for this one still is."""

    def __init__(self, lock: Any, writer: Any) -> None:
        self._acquire, self.release = lock.acquire, lock.release
        # Whoever has the lock waits for the pipe's reader, so this wait counts as one on the pipe too.
        self._end = None if hasattr(lock, "_winsafe_end") else getattr(writer, "_winsafe_end", None)

    def acquire(self) -> bool:
        return bool(
            self._acquire(False) or watched(self._acquire, self._end) if self._end else self._acquire()
        )


def feed(backend: Backend, stock: Callable[..., None]) -> Callable[..., None]:
    def _feed(buffer: Any, notempty: Any, send_bytes: Any, writelock: Any, *rest: Any) -> None:
        if writelock is not None and not hasattr(writelock, "_winsafe_end"):
            writelock = WriteLock(writelock, getattr(send_bytes, "__self__", None))
        stock(buffer, notempty, send_bytes, writelock, *rest)

    return _feed


# Empty a queue's pipe for a worker that cannot exit until that is done, and keep the items readable.
#
# They wait in this process, ahead of whatever is in the pipe. Once another process may want them, a thread
# sends them through the pipe again.

_FINISH_SECONDS = 5.0

queues: weakref.WeakKeyDictionary[End, weakref.ref[Any]] = weakref.WeakKeyDictionary()  # By their read ends.
_backlogs: weakref.WeakSet[_Backlog] = weakref.WeakSet()


class _Backlog:
    """Stands between a queue and the read end of its pipe."""

    def __init__(self, queue: Any) -> None:
        self.items: deque[bytes] = deque()
        self._senders: list[threading.Thread] = []
        self._read_lock, self._write_lock, self._writer = queue._rlock, queue._wlock, queue._writer
        self._stock_poll, self._stock_recv = queue._reader._poll, queue._reader._winsafe_read
        vars(queue._reader).update(_poll=self._poll, _winsafe_read=self._read, _winsafe_backlog=self)
        # Late in the exit the end has its stock class again, whose method would not come here.
        queue._reader._recv_bytes = queue._reader._recv_bytes
        _backlogs.add(self)

    def _poll(self, timeout: float | None) -> bool:
        while timeout is not None and not self.items and any(each.is_alive() for each in self._senders):
            if self._stock_poll(0.01):  # `while not queue.empty()` must not end between two of their items.
                return True
        return bool(self.items or self._stock_poll(timeout))

    def _read(self, maxsize: int | None = None) -> Any:
        return self.items.popleft() if self.items else self._stock_recv(maxsize)

    def take(self) -> bool:
        """Read for one tick. Return whether there was anything."""
        timer, before = Timer(TICK), len(self.items)
        if self._read_lock.acquire(True, TICK):
            try:
                while not timer.expired() and self._stock_poll(TICK):
                    self.items.append(self._stock_recv())
            finally:
                self._read_lock.release()
        return len(self.items) > before

    def send_again(self) -> None:
        items, self.items = self.items, deque()

        def send() -> None:
            while items:
                with self._write_lock or contextlib.nullcontext():
                    self._writer.send_bytes(items.popleft())

        if items:
            self._senders.append(threading.Thread(target=send, name=blocking.FEEDER, daemon=True))
            self._senders[-1].start()


def _backlog_of(end: End | None) -> _Backlog | None:
    if (
        end is None
        or not hasattr(end.owner, "_winsafe_read")
        or end not in queues
        or (queue := queues[end]()) is None
    ):
        return None
    return getattr(end.owner, "_winsafe_backlog", None) or _Backlog(queue)


def take(tokens: Collection[int]) -> bool:
    """Read for a moment from the queues with these read ends. Return whether there was anything."""
    return any([backlog.take() for token in tokens if (backlog := _backlog_of(by_token.get(token)))])  # noqa: C419


def finish(tokens: Collection[int]) -> None:
    """Once the worker has ended, let the others that wait for the same reason end too."""
    timer = Timer(_FINISH_SECONDS)
    while take(tokens) and not timer.expired():
        pass
    ends = [end for token in tokens if (end := by_token.get(token))]
    timer = Timer(1.0)
    for worker in (worker for end in ends for worker in end.holders):
        worker.wait(0 if timer.expired() else 0.5)
    send_again(end for end in ends if any(worker.exitcode is None for worker in end.holders))


def hand_ends(ends: list[End], worker: Worker, *, is_watched: bool = True) -> None:
    """Note that a worker has been given `ends`, and from now on watch the waits for it."""
    for end in ends:
        end.hand_to(worker if is_watched else None)
    for end in worker.ends:
        connection.watch(end.far)
    send_again(ends)


def send_again(ends: Iterable[End]) -> None:
    for end in ends if _backlogs else ():
        if backlog := getattr(end.owner, "_winsafe_backlog", None):
            backlog.send_again()


def _forget_after_fork() -> None:
    for backlog in _backlogs:
        backlog.items, backlog._senders = deque(), []


forks.at_fork(forks.ForkStage.TABLES, in_child=_forget_after_fork)
