"""Carry the queues and locks that a factory captures, whichever package and context made them."""

from __future__ import annotations

import io
import sys
from collections.abc import Iterable
from typing import Any

from .patches.backend import Backend

__all__ = ["StandIns", "backend_for", "fork_only_locks"]


def _packages(value: object) -> set[str]:
    return {str(kind.__module__).partition(".")[0] for kind in type(value).__mro__}


def backend_for(shared: Iterable[object]) -> str:
    """Name the package whose processes can receive `shared`. The two do not mix."""
    return "multiprocess" if any("multiprocess" in _packages(each) for each in shared) else "multiprocessing"


def fork_only_locks(shared: Iterable[object]) -> list[Any]:
    """Return the locks, among or inside `shared`, that were made in a "fork" context: they have no name."""
    locks, pending, seen = [], list(shared), set()
    while pending and sys.platform != "win32":
        value: Any = pending.pop()
        if id(value) not in seen and _packages(value) & {"multiprocessing", "multiprocess"}:
            seen.add(id(value))
            attributes = getattr(value, "__dict__", {})
            if "_semlock" not in attributes:
                pending.extend(attributes.values())
            elif value._semlock.name is None:
                locks.append(value)
    return locks


class StandIns:
    """New locks, such as Windows would have made, to send to a spawned child in place of `locks`."""

    def __init__(self, backend: Backend, locks: list[Any]) -> None:
        self._backend = backend
        spawn, make = (
            backend.context._default_context.get_context("spawn"),
            backend.module("synchronize").SemLock,
        )
        self._twins = {}
        for lock in locks:
            inner, value = lock._semlock, _value(lock)
            self._twins[id(lock)] = lock, make(inner.kind, value, inner.maxvalue, ctx=spawn), value

    def dumps(self, value: object) -> bytes:
        twins = self._twins

        class Swapping(self._backend.reduction.ForkingPickler):  # type: ignore[misc, name-defined]
            def reducer_override(self, each: object) -> Any:
                if id(each) in twins:
                    return object.__new__, (type(each),), twins[id(each)][1].__getstate__()
                return NotImplemented

        file = io.BytesIO()
        Swapping(file).dump(value)
        return file.getvalue()

    def settle(self) -> None:
        """Once the child is gone, carry its counts over: a queue's must match the items that it put."""
        for lock, twin, before in self._twins.values():
            change = 0 if type(lock).__name__.endswith("Lock") else _value(twin) - before
            for _ in range(abs(change)):
                lock.release() if change > 0 else lock.acquire(False)
        self._twins.clear()


def _value(lock: Any) -> int:
    try:
        return int(lock._semlock._get_value())
    except NotImplementedError:  # macOS
        return 0 if lock._semlock._is_zero() else 1
