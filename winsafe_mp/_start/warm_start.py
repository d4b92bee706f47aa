"""`warm_start`: keep spare processes for the kinds of worker that the program starts again and again."""

from __future__ import annotations

import atexit
import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from .._base import forks, log
from .._base.backend import Backend
from .._base.background import background
from .._base.capacity import free_memory
from .._base.descriptors import identity
from .._base.patching import replace
from .._base.this_process import this_process
from .._base.timer import Timer
from .._crash.record import Worker
from .._crash.report import Notice
from .child import StartInfo
from .import_list import Imports
from .spare import Create, Preparation, Spare

_TOGETHER = 2.0  # Starts with fewer seconds than this between them belong together.
_SETTLED = 0.3  # No spare is created sooner than this after a start, since another may follow.
_KEPT_AT_LEAST, _KEPT_AT_MOST = 60.0, 900.0
_MOST_DEATHS = 3
_MEMORY_LEFT_FREE = 1 << 30


class _Kind:
    """The workers that have one target, and so import the same libraries.

    Attributes:
        inherited: What a new process inherited at the last start. The spares have all inherited the same.
        last_batch: The workers of the last start, and those that started with it and were still alive then.
        keep_for: The seconds after the last start for which spares are kept.
        deaths: How many spares have died since one last became a worker.
    """

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.inherited: object = None
        self.folder = ""  # That of the spares.
        self.create: Create | None = None
        self.info: StartInfo | None = None
        self.imports: Imports | None = None
        self.spares: list[Spare] = []
        self.last_batch: list[Worker] = []
        self.last_start, self.keep_for, self.deaths = time.monotonic(), _KEPT_AT_LEAST, 0

    def end_spares(self) -> None:
        while self.spares:
            self.spares.pop().end()

    def leave_old_folder(self) -> None:
        """End the spares if the program has moved on. Windows cannot remove a process's folder."""
        with contextlib.suppress(FileNotFoundError):  # The program's own folder has been removed.
            if self.spares and os.getcwd() != self.folder:
                self.end_spares()

    def learn_imports(self) -> None:
        for worker in self.last_batch:
            worker.report.refresh()
            if listed := worker.report.value(Notice.IMPORTS):
                self.imports = Imports(*listed)

    def tend(self) -> bool:
        """Look after the spares, and create one if it is due. Return False once none is wanted any more."""
        idle = time.monotonic() - self.last_start
        if idle > self.keep_for or this_process.is_exiting:
            self.end_spares()
            return False
        self.leave_old_folder()
        for spare in [each for each in self.spares if not each.advance()]:
            self.spares.remove(spare)
            self.deaths += 1
            spare.end()
        if len(self.spares) < len(self.last_batch) and idle > _SETTLED and self.deaths < _MOST_DEATHS:
            self.learn_imports()
            if all(each.said(Notice.RUNNING) or each.exitcode is not None for each in self.last_batch):
                self._add_spare()
        return True

    def _add_spare(self) -> None:
        if not (self.imports and self.info and self.create) or _inherited(self.backend) != self.inherited:
            return
        growing = 1 + sum(not each.is_ready for each in self.spares)
        if free_memory() > growing * self.imports.memory + _MEMORY_LEFT_FREE:
            path = [each or self.backend.process.ORIGINAL_DIR for each in sys.path]
            try:
                self.folder = os.getcwd()
                self.spares.append(
                    Spare(self.create, Preparation(self.info, self.imports, path, sys.argv[:]))
                )
            except OSError as error:
                self.deaths += 1
                log.info(f"a spare process could not be created: {error}")


class WarmStart:
    """One start with `warm_start`. It reserves a spare process, if there is one. Call `finish` after."""

    def __init__(self, backend: Backend, process: Any, threads: int | None) -> None:
        target = vars(process).get("_target")
        names = (getattr(each, "__qualname__", type(each).__name__) for each in (type(process), target))
        key = backend.name, threads, getattr(target, "__module__", None), *names
        self._began, self._inherited = time.monotonic(), _inherited(backend)
        self._create: Create | None = None
        with _spares.lock:
            kind = self._kind = _spares.kinds.setdefault(key, _Kind(backend))
            if kind.inherited != self._inherited:
                kind.end_spares()
                kind.imports, kind.last_batch, kind.inherited = None, [], self._inherited
            kind.learn_imports()
            self._pause, kind.last_start = self._began - kind.last_start, self._began
            kind.spares.sort(key=lambda each: not each.is_ready)
            self._spare = kind.spares.pop(0) if kind.spares else None  # Until it has become the worker.
            self.has_spare = self._spare is not None
            for each in (self._spare, *kind.spares) if self._spare else ():
                each.restore_priority()  # The others are likely to be taken next.

    def create_process(self, create: Create, program: str, descriptors: Sequence[int]) -> Any:
        """Stand in for `create(program, descriptors)`."""
        self._create = create
        if (spare := self._spare) and self._becomes_ready(spare) and spare.run(program, descriptors):
            self._spare, self._kind.deaths = None, 0
            return spare.created
        return create(program, descriptors)

    def _becomes_ready(self, spare: Spare) -> bool:
        """Wait until `spare` is ready. One that is still importing is ahead of a new process."""
        timer = Timer(5 + 3 * (self._kind.imports.seconds if self._kind.imports else 0))
        while not spare.is_ready and not timer.expired() and spare.advance(0.05):
            pass
        return spare.is_ready

    def finish(self, worker: Worker, info: StartInfo | None) -> None:
        if self._spare:
            self._spare.end()
        with _spares.lock:
            kind = self._kind
            if info and self._create and kind.inherited == self._inherited:
                if self._pause > _TOGETHER:
                    kind.last_batch = []
                    kind.keep_for = min(max(2 * self._pause, _KEPT_AT_LEAST), _KEPT_AT_MOST)
                kind.last_batch = [*(each for each in kind.last_batch if each.exitcode is None), worker]
                kind.create, kind.info = self._create, info._replace(checksums={})
                kind.last_start = time.monotonic()
                background.each_tick(_spares.tend)


def _inherited(backend: Backend) -> object:
    """Return what a process that is created now gets from this one, and may read as it imports."""
    if sys.platform == "win32":
        import _winapi

        from .._win32 import win_processes

        me = _winapi.GetCurrentProcess()
        scheduling: object = win_processes.affinity(me), win_processes.priority_class(me)
    else:
        cores = getattr(os, "sched_getaffinity", int)(0)
        scheduling = (
            cores,
            os.getpriority(os.PRIO_PROCESS, 0),
            os.geteuid(),
            os.sysconf("SC_OPEN_MAX"),
            _umask(),
        )
    ignored = [each for each in signal.valid_signals() if signal.getsignal(each) is signal.SIG_IGN]
    program = backend.spawn.get_executable(), backend.util._args_from_interpreter_flags()
    streams = [identity(each) for each in range(3)]
    return dict(os.environ), os.getcwd(), sys.path[:], sys.argv[:], program, streams, scheduling, ignored


def _umask() -> bytes:
    """Read the umask from /proc. `os.umask` must set it to read it, which could affect another thread."""
    with contextlib.suppress(OSError), open("/proc/self/status", "rb") as file:
        return next((line for line in file if line.startswith(b"Umask")), b"")
    return b""


class _Spares:
    """All the spare processes that this process keeps, by the kind of worker that they are for."""

    def __init__(self) -> None:
        self.lock, self.kinds = threading.RLock(), dict[tuple[object, ...], _Kind]()

    def tend(self) -> None:
        with self.lock:
            if not [each for each in self.kinds.values() if each.tend()]:
                background.stop_calling(self.tend)

    def follow_chdir(self, stock: Callable[..., None]) -> Callable[..., None]:
        def chdir(path: Any) -> None:
            stock(path)
            with self.lock:
                for kind in self.kinds.values():
                    kind.leave_old_folder()

        return chdir

    def end_all(self) -> None:
        with self.lock:
            while self.kinds:
                self.kinds.popitem()[1].end_spares()

    def forget_after_fork(self) -> None:
        self.lock = threading.RLock()
        while self.kinds:
            for spare in self.kinds.popitem()[1].spares:
                spare.close_link()


_spares = _Spares()
atexit.register(_spares.end_all)
replace(os, "chdir", _spares.follow_chdir)
forks.at_fork(forks.ForkStage.TABLES, in_child=_spares.forget_after_fork)
