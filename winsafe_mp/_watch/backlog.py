"""Empty a queue's pipe for a worker that cannot exit until that is done, and keep the items readable.

They stay in this process, ahead of whatever is in the pipe. Once another process may want them, a thread
sends them through the pipe again.
"""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections import deque
from collections.abc import Collection, Iterable
from typing import Any

from .._base import forks
from .._base.timer import Timer
from . import blocking
from .ends import TICK, End, by_token

_FINISH_SECONDS = 5.0
_PAUSE_SECONDS = 1.0


_backlogs: weakref.WeakSet[_Backlog] = weakref.WeakSet()


class _Backlog:
    """Holds items read early from a queue's pipe, and gives them to the queue's readers first."""

    def __init__(self, queue: Any) -> None:
        self.items: deque[bytes] = deque()
        self._senders: list[threading.Thread] = []
        self._read_lock, self._write_lock, self._writer = queue._rlock, queue._wlock, queue._writer
        lock = getattr(queue._wlock, "_winsafe_end", None)
        self.lock_token = lock.far.token if lock else None
        self._stock_poll, self._stock_recv = queue._reader._poll, queue._reader._winsafe_read
        vars(queue._reader).update(_poll=self._poll, _winsafe_read=self._read, _winsafe_backlog=self)
        # Bind our method to the instance: late in the exit its stock class is back, and would skip `items`.
        queue._reader._recv_bytes = queue._reader._recv_bytes
        _backlogs.add(self)

    def is_sending(self) -> bool:
        return any(each.is_alive() for each in self._senders)

    def _poll(self, timeout: float | None) -> bool:
        while timeout is not None and not self.items and self.is_sending():
            if self._stock_poll(0.01):  # `queue.empty()` must stay false between two items sent again.
                return True
        return bool(self.items or self._stock_poll(timeout))

    def _read(self, maxsize: int | None = None) -> Any:
        return self.items.popleft() if self.items else self._stock_recv(maxsize)

    def take(self) -> bool:
        """Move items from the pipe to `items` for up to `TICK` seconds. Return whether any came."""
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
            with self._write_lock or contextlib.nullcontext():  # So that no newer item comes in between.
                while items:
                    self._writer.send_bytes(items.popleft())

        if items:
            self._senders.append(threading.Thread(target=send, name=blocking.FEEDER, daemon=True))
            self._senders[-1].start()


def _backlog_of(end: End | None) -> _Backlog | None:
    if end is None or not hasattr(end.owner, "_winsafe_read") or (queue := end.queue()) is None:
        return None
    return getattr(end.owner, "_winsafe_backlog", None) or _Backlog(queue)


def holding(locks: Collection[int]) -> set[int]:
    """Return the read ends of the queues whose write lock is among `locks`, and held to send items again."""
    backlogs = {token: getattr(end.owner, "_winsafe_backlog", None) for token, end in list(by_token.items())}
    return {
        token for token, each in backlogs.items() if each and each.is_sending() and each.lock_token in locks
    }


def take(tokens: Collection[int]) -> bool:
    """Read for a moment from the queues whose read ends have these numbers. Return whether items came."""
    return any([backlog.take() for token in tokens if (backlog := _backlog_of(by_token.get(token)))])  # noqa: C419


def finish(tokens: Collection[int]) -> None:
    """After a `join()`, read on from these queues, so that other workers stuck on them can exit too."""
    ends = [end for token in tokens if (end := by_token.get(token))]
    # Items that are sent again mix with those of a worker that still writes, so let it pause for a while.
    timer, silence = Timer(_FINISH_SECONDS), Timer(_PAUSE_SECONDS)
    while not timer.expired():
        may_write = any(map(_has_living_holder, ends))
        if take(tokens):
            silence.reset()
        elif not may_write or silence.expired():
            break
    send_again(filter(_has_living_holder, ends))


def _has_living_holder(end: End) -> bool:
    for worker in end.holders:
        worker.wait(0)
    return any(worker.exitcode is None for worker in end.holders)


def before_start() -> None:
    """Read what has been put since the `join()`, or a new worker would get that ahead of the older items."""
    for end in list(by_token.values()) if _backlogs else ():
        backlog, queue = getattr(end.owner, "_winsafe_backlog", None), end.queue()
        if backlog and backlog.items and queue and not (queue._closed or queue._reader.closed):
            backlog.take()


def send_again(ends: Iterable[End]) -> None:
    for end in ends if _backlogs else ():
        if backlog := getattr(end.owner, "_winsafe_backlog", None):
            backlog.send_again()


def _forget_after_fork() -> None:
    for backlog in _backlogs:
        backlog.items, backlog._senders = deque(), []


forks.at_fork(forks.ForkStage.TABLES, in_child=_forget_after_fork)
