"""Carry the queues, locks and open files that a worker is to share, whichever package made them."""

from __future__ import annotations

import contextlib
import copyreg
import io
import os
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from .._base.backend import BACKENDS, Backend, loaded_backends
from .._pickling.objects import attributes_of, is_shared, walk
from .._pickling.open_files import path_of
from .._pickling.segments import Segment
from .._pickling.substitutes import StandIn
from .._watch.handover import current

if TYPE_CHECKING:
    from .._state.snapshot import Sharing


def _packages(value: object) -> set[str]:
    return {str(kind.__module__).partition(".")[0] for kind in type(value).__mro__}


def backend_for(shared: Iterable[object]) -> str:
    """Name the package whose processes can receive `shared`. The two do not mix."""
    return "multiprocess" if any("multiprocess" in _packages(each) for each in shared) else "multiprocessing"


def fork_only_locks(shared: Iterable[object]) -> list[Any]:
    """Return the locks, among or inside `shared`, that were made in a "fork" context: they have no name."""

    def attributes(value: object) -> dict[str, object]:
        return attributes_of(value) if _packages(value).intersection(BACKENDS) else {}

    found: Iterable[Any] = walk(
        shared if sys.platform != "win32" else (), lambda each: attributes(each).values()
    )
    return [each for each in found if "_semlock" in attributes(each) and each._semlock.name is None]


def sharing_of(backend: Backend | None) -> Sharing:
    """Return how `backend` passes on shared objects. With None, it is chosen later to suit them."""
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
    """Pickles a shared memory segment. The parent keeps it while the worker lives, to use for the next."""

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
        if file.closed:  # The parent has closed it since the vector env was made.
            return StandIn, (f"A worker used the file {file.name!r}, which its parent has closed.",)
        number = file.fileno()
        if sys.platform == "win32":
            import msvcrt

            if "a" in file.mode:
                from .._files import appends

                appends.take_turns(file)
                if not file.readable() and (path := path_of(file)):
                    return appends.OpenedLate, (path, file.name)
            number = msvcrt.get_osfhandle(number)
        return _open_inherited, (Inherited(number), file.mode, file.name)


def _open_inherited(number: int, mode: str, name: Any) -> io.FileIO:
    if sys.platform == "win32":
        import msvcrt

        number = msvcrt.open_osfhandle(number, os.O_NOINHERIT | (os.O_APPEND if "a" in mode else 0))
    file = io.FileIO(number, mode)
    file.name = name
    if sys.platform == "win32" and "a" in mode:
        from .._files import appends

        appends.take_turns(file)
    return file


class Inherited:
    """A descriptor or a Windows handle that, in a starting process's arguments, becomes the child's own."""

    def __init__(self, number: int) -> None:
        self._number = number

    def __reduce__(self) -> tuple[Any, ...]:
        start = current()
        assert start is not None
        if sys.platform == "win32":
            if start.backend.starts_directly():
                return int, (start.backend.context.get_spawning_popen().duplicate_for_child(self._number),)
            from .._win32.win_processes import take_handle

            return take_handle, (os.getpid(), start.backend.reduction.duplicate(self._number))
        else:
            return _claim, (start.backend.reduction.DupFd(self._number),)


def _claim(duplicate: Any) -> int:
    descriptor: int = duplicate.detach()
    os.set_inheritable(descriptor, False)
    return descriptor


def share_reducers(backend: Backend) -> None:
    """Let cloudpickle carry pipes, queues and shared values too, as SB3's and Gymnasium's wrappers need.

    It does not know multiprocessing's reducers, and would copy a handle's number without the handle.
    """
    for kind, reducer in backend.reducers().items():
        ours = kind.__module__ in (f"{backend.name}.connection", f"{backend.name}.heap")
        if (ours or _is_ctype(reducer)) and kind not in copyreg.dispatch_table:
            copyreg.pickle(kind, _reduce_if_starting)


def _is_ctype(reducer: object) -> bool:
    return getattr(reducer, "__name__", "") == "reduce_ctype"


def _reduce_if_starting(value: Any) -> Any:
    start = current()
    if start and start.backend.context.get_spawning_popen():
        reducer = start.backend.reducers().get(type(value))
        if reducer and (not _is_ctype(reducer) or hasattr(value, "_wrapper")):
            return reducer(value)
    return value.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
