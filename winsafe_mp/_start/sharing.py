"""Carry the queues, locks and open files that a worker is to share, whichever package made them."""

from __future__ import annotations

import contextlib
import io
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from .._base.backend import Backend, loaded_backends
from .._pickling.objects import attributes_of, is_shared
from .._pickling.segments import Segment
from .._pickling.substitutes import StandIn
from .handover import Inherited, current

if TYPE_CHECKING:
    from .._state.snapshot import Sharing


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


def sharing_of(backend: Backend | None) -> Sharing:
    """Without a `backend`, the start is yet to be chosen to suit the shared objects."""
    from .._state.snapshot import Sharing

    def check(value: Any) -> None:
        parts = attributes_of(value) if is_shared(value) else {}
        if parts.get("_closed") or getattr(parts.get("_reader"), "closed", False):
            raise ValueError("it is closed")
        if backend and fork_only_locks([value]):
            raise RuntimeError("it was made for a real fork, and this worker is spawned")
        if backend and parts and backend_for([value]) != backend.name:
            raise RuntimeError(f"it was not made by {backend.name}, which starts this worker")

    return Sharing({kind: each for one in loaded_backends() for kind, each in one.reducers().items()}, check)


@contextlib.contextmanager
def as_if_starting() -> Iterator[None]:
    """Let shared values and keys be pickled before any start, as the vector envs need."""
    idle = [each.context for each in loaded_backends() if each.context.get_spawning_popen() is None]
    for context in idle:
        context.set_spawning_popen(object())
    try:
        yield
    finally:
        for context in idle:
            context.set_spawning_popen(None)


def for_start(shared: Iterable[object]) -> list[object]:
    """Return `shared` as it can go among a process's arguments."""
    wrappers: dict[type, Callable[[Any], object]] = {io.FileIO: _OpenFile, Segment: _SharedSegment}
    return [wrappers[type(each)](each) if type(each) in wrappers else each for each in shared]


class _SharedSegment:
    """The parent keeps it while the worker lives, so that the next worker can be given the same one."""

    def __init__(self, segment: Segment) -> None:
        self._segment = segment

    def __reduce__(self) -> tuple[Any, ...]:
        if start := current():
            start.worker.kept.append(self._segment)
        return Segment, (Inherited(self._segment.handle),)


class _OpenFile:
    """Arrives as the same open file, whose position the two processes share."""

    def __init__(self, file: io.FileIO) -> None:
        self._file = file

    def __reduce__(self) -> tuple[Any, ...]:
        file = self._file
        if file.closed:  # Since the vector env was made.
            return StandIn, (f"A worker used the file {file.name!r}, which its parent has closed.",)
        number = file.fileno()
        if sys.platform == "win32":
            import msvcrt

            number = msvcrt.get_osfhandle(number)
        return _open_inherited, (Inherited(number), file.mode, file.name)


def _open_inherited(number: int, mode: str, name: Any) -> io.FileIO:
    if sys.platform == "win32":
        import msvcrt

        number = msvcrt.open_osfhandle(number, os.O_NOINHERIT | (os.O_APPEND if "a" in mode else 0))
    file = io.FileIO(number, mode)
    file.name = name
    return file


class SpawnableLocks:
    """Locks that were made for a fork cannot go to a spawned child. This sends it new ones in their place."""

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
