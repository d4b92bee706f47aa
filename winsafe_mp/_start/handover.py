"""What a process that is being started is given: its options, its plan, its pipes, and this package."""

from __future__ import annotations

import copyreg
import operator
import os
import pickle
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .._base.backend import Backend
from .._crash.record import Worker
from .._watch.ends import End


class Options(NamedTuple):
    """Our own classes carry one as `_winsafe_options`."""

    pickler: Callable[[Any], bytes] | None = None
    import_main: bool | None = None  # Whether to import the script. None leaves all of that to `payload`.
    threads: int | None = None
    awaited: bool = False  # The caller will raise its failure, though it holds no pipe.
    popen: Callable[[Any], Any] | None = None  # Starts the process in place of a spawn, and ends it with us.


_ALL_ACCESS = 0x10000000
_thread = threading.local()
tie_all_children = False  # In a vector-env worker, whatever the env starts must end with it.


# Creates an interpreter that runs a program given as text, and passes it descriptors. The result is a pid, or
# on Windows what `CreateProcess` returns.
Create = Callable[[str, Sequence[int]], Any]


class Plan(NamedTuple):
    """What a child needs to know.

    Attributes:
        attach: Patches the package that has started it, and returns that.
        awaited: Its failure is likely to be raised in the parent.
        tied: It must end with its parent.
        ends_at_once: It then gets no time to clean up, since an env that is built anew may need its place.
        threads: The most threads that BLAS and OpenMP may use in it.
        screen: What the parent's stderr writes to.
        tells_imports: It is to list the libraries that it has imported, for spare processes to import.
        checksums: Of the parent's globals, for a plain spawn to compare its own with. Else None.
    """

    attach: Callable[[], Backend]
    name: str
    method: str
    awaited: bool
    tied: bool
    ends_at_once: bool
    parent_pid: int
    from_main_thread: bool
    threads: int | None
    screen: str
    settings: dict[str, object]
    tells_imports: bool
    checksums: dict[str, Any] | None


class Start:
    """A process that this thread is starting, or is sending more to, within a `with` block."""

    def __init__(self, backend: Backend, worker: Worker, process: Any = None) -> None:
        self.backend, self.worker, self.process = backend, worker, process
        self.ends: list[End] = []
        self.plan: Plan | None = None
        self.popen: Any = None  # Set once the child is known to get our set-up, which one of loky's does not.

    def __enter__(self) -> None:
        self._outer, _thread.start = current(), self

    def __exit__(self, *exception: object) -> None:
        _thread.start = self._outer


def current() -> Start | None:
    return getattr(_thread, "start", None)


def take_over_fork() -> Start | None:
    """In a forked child: return the start that made it, which is now over."""
    start, _thread.start = current(), None
    return start


def hand_over(end: End) -> int | None:
    """Note that `end` is being pickled. Return its token if it goes to a child that we are starting."""
    start = current()
    if start is None or start.popen is None:
        end.hand_to(None)
        return None
    if end not in start.ends:
        start.ends.append(end)
    return end.token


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
            return operator.methodcaller("detach"), (
                start.backend.reduction.DupHandle(self._number, _ALL_ACCESS),
            )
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
