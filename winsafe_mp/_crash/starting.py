"""A fork takes no time. So for a worker that starts like one, a time limit begins when it is ready."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from .children import living
from .record import Worker
from .report import Notice

T = TypeVar("T")

MOST_SECONDS = 300.0  # A start that takes longer is taken to hang, and uses up the time limits.
_LOOK = 0.02
_LEAST_SPEED = 0.01


def is_starting_like_fork(worker: Worker) -> bool:
    def is_starting() -> bool:
        return worker.exitcode is None and not worker.said(Notice.RUNNING)

    if not (time.monotonic() < worker.ready_by and is_starting()):
        return False
    worker.refresh()
    return is_starting()


def senders(objects: list[Any]) -> Iterator[Worker]:
    """Yield the workers that can make one of these pipe ends or sentinels ready."""
    for each in objects:
        if end := getattr(each, "_winsafe_end", None):
            yield from end.far.holders
    yield from (each for each in living() if each.ready_by and each.sentinel in objects)


def await_starts(workers: Iterable[Worker], is_over: Callable[[], bool]) -> None:
    """Wait until `workers` are ready. This is for a call whose own time limit cannot be moved."""
    for worker in workers:
        while is_starting_like_fork(worker) and not is_over():
            time.sleep(_LOOK)


def wait_from_ready(workers: Iterable[Worker], wait: Callable[[float], T], seconds: float) -> T:
    """Return `wait(seconds)`, but first wait for `workers` to be ready, unless `wait` succeeds before."""
    for worker in list(workers) if seconds > 0 else ():
        while is_starting_like_fork(worker):
            if result := wait(_LOOK):
                return result
    return wait(seconds)


def wait_at_speed(speed: Callable[[], float], wait: Callable[[float], T], seconds: float) -> T:
    """Return `wait(seconds)`, by a clock that runs at `speed()` times the real one, but never stands."""
    last = time.monotonic()
    while not (result := wait(min(seconds, _LOOK))) and seconds > 0:
        now = time.monotonic()
        seconds, last = max(seconds - max(speed(), _LEAST_SPEED) * (now - last), 0), now
    return result
