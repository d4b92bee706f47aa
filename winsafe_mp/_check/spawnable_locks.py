"""Let `check` try a factory whose locks were made for a fork, which a spawned worker cannot be given."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from .._base.backend import Backend


class SpawnableLocks:
    """Makes a new lock with the same count for each of `locks`.

    Attributes:
        recipes: By the id of each old lock: what to pickle in its place.
    """

    def __init__(self, backend: Backend, locks: list[Any]) -> None:
        spawn = backend.context._default_context.get_context("spawn")
        self._twins = []
        self.recipes: dict[int, Callable[[], Any]] = {}
        for lock in locks:
            inner, value = lock._semlock, _value(lock)
            twin = backend.synchronize.SemLock(inner.kind, value, inner.maxvalue, ctx=spawn)
            self._twins.append((lock, twin, value))
            self.recipes[id(lock)] = functools.partial(_recipe, type(lock), twin)

    def carry_counts_back(self) -> None:
        """After the child's end, copy its changes to the old semaphores: a queue's must match its items."""
        for lock, twin, before in self._twins:
            change = 0 if type(lock).__name__.endswith("Lock") else _value(twin) - before
            for _ in range(abs(change)):
                lock.release() if change > 0 else lock.acquire(False)
        self._twins.clear()


def _recipe(kind: type, twin: Any) -> Any:
    return object.__new__, (kind,), twin.__getstate__()


def _value(lock: Any) -> int:
    try:
        return int(lock._semlock._get_value())
    except NotImplementedError:  # macOS
        return 0 if lock._semlock._is_zero() else 1
