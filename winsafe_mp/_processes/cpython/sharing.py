"""Carry the queues and locks that a factory captures, whichever package and context made them."""

from __future__ import annotations

import io
import sys
from collections.abc import Callable, Iterable
from typing import Any

from .backend import Backend

__all__ = ["backend_for", "fork_only_locks", "with_stand_ins"]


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


def with_stand_ins(backend: Backend, locks: list[Any]) -> Callable[[object], bytes]:
    """Return a pickler that sends new locks in place of `locks`, such as Windows would have made."""
    twins = {id(lock): _spawnable_twin(backend, lock) for lock in locks}

    class Swapping(backend.reduction.ForkingPickler):  # type: ignore[misc, name-defined]
        def reducer_override(self, value: object) -> Any:
            if id(value) in twins:
                return object.__new__, (type(value),), twins[id(value)].__getstate__()
            return NotImplemented

    def dumps(value: object) -> bytes:
        file = io.BytesIO()
        Swapping(file).dump(value)
        return file.getvalue()

    return dumps


def _spawnable_twin(backend: Backend, lock: Any) -> Any:
    inner = lock._semlock
    try:
        value = inner._get_value()
    except NotImplementedError:  # macOS
        value = 0 if inner._is_zero() else 1
    spawn = backend.context._default_context.get_context("spawn")
    return backend.module("synchronize").SemLock(inner.kind, value, inner.maxvalue, ctx=spawn)
