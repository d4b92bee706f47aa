"""Gymnasium's `max_concurrency`: a worker takes a permit before it steps or resets its envs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

WAITING, _HELD = 1, 2  # What a worker writes in its `permit` word.


class Permits:
    def __init__(self, context: Any, count: int) -> None:
        self._semaphore, self._count = context.Semaphore(count), count
        self.in_doubt = False  # A worker has been lost, perhaps with a permit.

    @contextmanager
    def held(self, words: memoryview, worker: int) -> Iterator[None]:
        words[worker] = WAITING
        self._semaphore.acquire()
        try:
            words[worker] = _HELD
            yield
        finally:
            words[worker] = 0
            self._semaphore.release()

    def replace_lost(self, words: Sequence[int]) -> None:
        """In the parent, during a call: let a waiting worker go on if a permit is missing."""
        states = list(words)
        if self.in_doubt and WAITING in states and states.count(_HELD) < self._count:
            self._semaphore.acquire(False)  # So the release adds a permit only if none is free.
            self._semaphore.release()

    def recount(self) -> None:
        """In the parent, while no worker steps: reset the semaphore to its full count."""
        while self._semaphore.acquire(False):
            pass
        for _ in range(self._count):
            self._semaphore.release()
        self.in_doubt = False
