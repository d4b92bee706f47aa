"""Wait for a `Pool`'s result: report a long wait, and raise for a lost task once nothing else can come."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, TypeGuard

from .._base.backend import Backend
from .._base.errors import PIPE_ERRORS, WorkerDied
from .._base.stack import raise_in_place
from .._base.this_process import this_process
from .._crash import ctrl_c, printing, shown
from .._crash.starting import wait_at_speed, wait_from_ready
from .._watch import activity, blocking
from .._watch.ends import TICK
from .._watch.popen import records_of
from .._watch.stall import Stall
from .pool import watch_of


def _ticks(result: Any, timeout: float | None) -> Iterator[float]:
    """Yield short waits that add up to `timeout`. On Windows, Ctrl-C cannot end a wait for a lock."""
    processes = getattr(result._pool, "_pool", ())
    stall, deadline = Stall("a Pool's results", for_work=True), time.monotonic() + (timeout or 0)
    while timeout is None:
        yield TICK
        stall.tick(dict.fromkeys(records_of(list(processes)).values(), ""))
    while (left := deadline - time.monotonic()) > 0:
        yield min(left, TICK)


def _await(result: Any, timeout: float | None, arrived: Callable[[float], object]) -> None:
    def wait(seconds: float | None) -> bool:
        return any(map(arrived, _ticks(result, seconds)))

    def is_awaited(task: tuple[int, int]) -> bool:
        return task[0] == result._job and (
            type(result).__name__ != "IMapIterator" or task[1] == result._index
        )

    def wait_like_fork(seconds: float) -> bool:
        if (watch := watch_of(getattr(pool, "_inqueue", None))) and watch.starts_like_fork:
            return wait_at_speed(lambda: watch.speed(is_awaited), wait, seconds)
        return wait(seconds)

    pool = result._pool
    with ctrl_c.noting_interrupt():
        if timeout and this_process.takes_part_in_fork:
            wait_from_ready(records_of(list(getattr(pool, "_pool", ()))).values(), wait_like_fork, timeout)
        else:
            wait(timeout)


def _is_lost(value: object) -> TypeGuard[WorkerDied]:
    """Is this our error for a task whose worker died, for which a stock pool would wait for ever?"""
    return isinstance(value, WorkerDied) and "_winsafe_unanswered" in vars(value)


def _hold_back(error: WorkerDied, deadline: float | None, arrived: Callable[[], bool] = bool) -> None:
    """Return when the error of a lost task is to be raised, or something else has `arrived`.

    The stock call would wait, so this one does while another thread or a timer may end that wait. A call
    with a `deadline` also waits for the pool's other tasks, since its caller may end the pool next.
    """
    others, worker = vars(error)["_winsafe_unanswered"], shown.source(error)
    with ctrl_c.noting_interrupt(), blocking.Blocked((), forever=deadline is None) as blocked:
        while True:
            running = activity.look({}, busy_helpers=False).running
            left = TICK if deadline is None else deadline - time.monotonic()
            if arrived() or left <= 0 or not (running or (deadline and others)):
                return
            if worker and running and blocked.ticks == 2 and deadline is None:
                printing.show_while_waiting([worker], "a Pool's results", running, though_raised=True)
            time.sleep(min(left, TICK))
            blocked.ticks += 1


def _deadline(timeout: float | None) -> float | None:
    return None if timeout is None else time.monotonic() + timeout


def _timed_out(backend: Backend, error: WorkerDied) -> WorkerDied:
    """Make `error` a `TimeoutError` too: programs that survive a dead worker by a timeout catch that."""
    return printing.as_kind(error, *PIPE_ERRORS, backend.context.TimeoutError)


def wait(backend: Backend, stock: Callable[..., None]) -> Callable[..., None]:
    def wait(self: Any, timeout: float | None = None) -> None:
        deadline = _deadline(timeout)
        if not self._event.is_set():
            _await(self, timeout, self._event.wait)
        if self._event.is_set() and _is_lost(self._value):
            if deadline is None:
                _hold_back(self._value, None)
                self._winsafe_given_up = True
            elif not self.ready():
                time.sleep(max(deadline - time.monotonic(), 0))

    return wait


def ready(backend: Backend, stock: Callable[[Any], bool]) -> Callable[[Any], bool]:
    """Wrap `ready` to stay False for a dead worker's task, as stock does: a polling caller has a way out."""

    def ready(self: Any) -> bool:
        if not (is_ready := stock(self)) or not _is_lost(self._value) or "_winsafe_given_up" in vars(self):
            return is_ready
        if worker := shown.source(self._value):
            printing.show_while_waiting([worker], "a Pool's results", ["the caller"], though_raised=True)
        return False

    return ready


def get(backend: Backend, stock: Callable[..., Any]) -> Callable[..., Any]:
    def get(self: Any, timeout: float | None = None) -> Any:
        if (deadline := _deadline(timeout)) is None:
            return stock(self, None)  # It calls `wait`.
        if not self._event.is_set():
            _await(self, timeout, self._event.wait)
        if not (self._event.is_set() and _is_lost(self._value)):
            return stock(self, 0)
        _hold_back(self._value, deadline)
        if vars(self).get("_winsafe_raised"):
            time.sleep(max(deadline - time.monotonic(), 0))  # A loop of such calls must not spin.
        self._winsafe_raised = True
        raise _timed_out(backend, self._value)

    return get


def next(backend: Backend, stock: Callable[..., Any]) -> Callable[..., Any]:
    def next(self: Any, timeout: float | None = None) -> Any:
        def ready() -> bool:
            return bool(self._items) or self._index == self._length

        def arrived(seconds: float) -> bool:
            with self._cond:
                return bool(self._cond.wait_for(ready, seconds))

        def another_is_first() -> bool:
            """Move `imap_unordered`'s real results ahead of lost tasks. Return whether there are any."""
            with self._cond:
                can_pass = type(self).__name__ == "IMapUnorderedIterator"
                if found := can_pass and not all(_is_lost(value) for _, value in self._items):
                    self._items = deque(sorted(self._items, key=lambda each: _is_lost(each[1])))
                return found

        deadline = _deadline(timeout)
        if not ready():
            _await(self, timeout, arrived)
        with self._cond:
            first = self._items[0][1] if self._items else None
        if _is_lost(first):
            _hold_back(first, deadline, another_is_first)
        try:
            return stock(self, timeout and 0)
        except WorkerDied as error:
            if timeout is None or not _is_lost(error):
                raise
            raise_in_place(_timed_out(backend, error), error.__context__)

    return next
