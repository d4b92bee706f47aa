"""Watch stock locks and semaphores. Events, conditions, barriers and queues are made of them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._base.backend import Backend
from .._base.this_process import this_process
from .._watch import handover
from .._watch.ends import Channel, End
from .._watch.wait import watched

_MARK = "winsafe_mp"


def make_methods(backend: Backend, stock: Callable[[Any], None]) -> Callable[[Any], None]:
    def _make_methods(self: Any) -> None:
        stock(self)
        stock_acquire = this_process.around_acquire(self._semlock.acquire)
        end = End(self, Channel.LOCK, needs_failure=True)

        def acquire(block: bool = True, timeout: float | None = None) -> bool:
            if timeout is None and block:
                return stock_acquire(False) or watched(stock_acquire, end)
            if block and timeout and this_process.takes_part_in_fork:
                from .._crash.starting import wait_from_ready

                return wait_from_ready(end.holders, lambda seconds: stock_acquire(True, seconds), timeout)  # type: ignore[no-any-return]
            return stock_acquire(block, timeout)  # type: ignore[no-any-return]

        self.acquire = acquire

    return _make_methods


def enter(backend: Backend, stock: Callable[[Any], bool]) -> Callable[[Any], bool]:
    def __enter__(self: Any) -> bool:
        if self._semlock.acquire(False):
            return True
        end = getattr(self, "_winsafe_end", None)  # One that was made before `install()` has none.
        return watched(this_process.around_acquire(self._semlock.acquire), end) if end else stock(self)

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
        self._winsafe_end.inherited, self._winsafe_end.is_unwatched = state[1] if marked else None, not marked

    return __setstate__
