"""The child's side of a start, in the order in which it happens. `parent` is the other side."""

from __future__ import annotations

import atexit
import functools
import os
import sys
import threading
import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

from .._base import log
from .._base.backend import Backend, loaded_backends
from .._base.settings import settings
from .._base.this_process import this_process
from .._crash import recorder
from .._crash.report import Notice
from .._pickling import main_globals
from .._state.differences import comparison
from .._watch.answers import answer_parent
from .asking import asker

if TYPE_CHECKING:
    from .._crash.record import Worker
    from .._state.restore import State
    from .plan import Plan

# Before 3.13 a child closes its queues under the threads and exit hooks that still use them.
_CLOSES_QUEUES_FIRST = sys.version_info < (3, 13)


class StartInfo(NamedTuple):
    """All that a child is told, besides its process.

    Attributes:
        from_main_thread: The parent's main thread has created it.
        screen: What the parent's stderr writes to.
        is_awaited: Its failure is likely to be raised in the parent.
        lists_imports: It is to list the libraries that it imports, for spare processes to import.
        checksums: Of the parent's globals, to compare its own with.
        set_up: A pickle to load ahead of the process.
    """

    plan: Plan
    backend: Backend
    name: str
    settings: dict[str, Any]
    parent_pid: int
    from_main_thread: bool
    screen: str
    is_awaited: bool
    lists_imports: bool
    checksums: dict[str, Any]
    set_up: bytes = b""


class _StartState:
    """What this worker process keeps between the steps of its start."""

    def __init__(self) -> None:
        self.began_at = 0.0
        self.started_worker_on_import = False
        self.import_list: Any = None
        # By the id of each process that is being forked. The parent fills it, and the child inherits it.
        self.forks: dict[int, tuple[StartInfo, Worker]] = {}


start_state = _StartState()


def begin_spawned(info: StartInfo, report_place: int | str | None) -> None:
    """This runs while a spawned child unpickles its first message, so before it imports the script."""
    take_settings(info)
    _begin(info, report_place)
    if info.lists_imports:
        from .import_list import ImportList

        start_state.import_list = ImportList()
    _record_stock_steps(info)


def take_settings(info: StartInfo) -> None:
    """Apply the parent's settings, the patches and the thread cap. A spare process does this early."""
    vars(settings).update(info.settings)
    settings.protect(info.backend.name)
    _cap_threads(info.plan)


def _cap_threads(plan: Plan) -> None:
    if plan.threads:
        from .thread_cap import cap_threads

        cap_threads(plan.threads)


def _begin_forked(info: StartInfo, worker: Worker) -> None:
    from .._watch.connection import watch

    place, worker.report.place = worker.report.place, None
    worker.report.close()
    _begin(info, place)
    _cap_threads(info.plan)
    for end in worker.ends:
        watch(end)


def _begin(info: StartInfo, report_place: int | str | None) -> None:
    """Open the crash report, listen to the parent, and end with it if the plan says so."""
    plan, parent_pid = info.plan, info.parent_pid
    this_process.is_starting, this_process.ties_children, start_state.began_at = True, False, time.monotonic()
    comparison.expect(info.checksums)
    me = recorder.Recorder(info.name, report_place, parent_pid, info.screen, info.is_awaited)
    answer_parent(me, parent_pid)
    if plan.method != "spawn" and _CLOSES_QUEUES_FIRST:
        atexit._clear()  # Hooks that came with the fork are the parent's to run.
    if plan.outlives_parent_by is not None:
        from .._watch.parent_death import follow_parent

        follow_parent(parent_pid, plan.outlives_parent_by, from_main_thread=info.from_main_thread)


def _record_stock_steps(info: StartInfo) -> None:
    """Wrap the next two steps of the stock spawn: importing the script, and unpickling the process.

    The plan may skip the import. For a start like a fork, the unpickling calls `_state.restore`.
    A failure of either step is written to the crash report.
    """
    backend = info.backend
    stock_prepare, stock_pickle = backend.spawn.prepare, backend.reduction.pickle

    def prepare(data: dict[str, Any]) -> None:
        backend.spawn.prepare = stock_prepare
        _recorded(functools.partial(stock_prepare, data))
        if info.plan.state in ("by name", "when needed"):
            asker.begin(backend)
        if info.set_up:
            _recorded(functools.partial(stock_pickle.loads, info.set_up))
        backend.reduction.pickle = SimpleNamespace(load=load)  # For the one call that comes next.

    def load(file: Any) -> object:
        backend.reduction.pickle = stock_pickle
        return _recorded(functools.partial(stock_pickle.load, file))

    backend.spawn.prepare = prepare


def bootstrap(backend: Backend, stock: Callable[..., Any]) -> Callable[..., Any]:
    """Stand in for `Process._bootstrap`, which calls `run`. A forked child begins here."""

    def _bootstrap(self: Any, *args: Any, **kwargs: Any) -> Any:
        forked, start_state.forks = start_state.forks.get(id(self)), {}
        if forked:
            _begin_forked(*forked)
        if this_process.is_starting:
            this_process.is_starting = False
            self.run = functools.partial(_run, backend, self, self.run, vars(self).get("run"))
        return stock(self, *args, **kwargs)

    return _bootstrap


def _run(backend: Backend, process: Any, run: Callable[[], object], own: object) -> None:
    """Stand in for `process.run` once. `own` is the `run` that the program set on the instance, if any."""
    assert this_process.recorder is not None
    if own is None:
        del process.run
    else:
        process.run = own
    this_process.recorder.has_begun = True
    tell_imports()
    if start_state.started_worker_on_import:
        from .._advice.table import GUARD_ADVICE

        log.tell_parent(f"your script hides the error of a worker's import. {GUARD_ADVICE}")
    try:
        with main_globals.noting_given_globals():
            _recorded(functools.partial(comparison.look_at, process))
            this_process.recorder.say(Notice.RUNNING, time.monotonic() - start_state.began_at)
            _recorded(run)
    finally:
        comparison.look_again()
        if _CLOSES_QUEUES_FIRST:
            _finish_threads_and_hooks(backend)


def load_state(state: State, shared: list[object], checksums: dict[str, Any]) -> None:
    """In a running vector env worker: load the parent's globals, which came in a message."""
    from .._state.restore import restore

    this_process.is_starting = True
    try:
        restore(state, shared)
    finally:
        this_process.is_starting = False
    comparison.expect(checksums)
    comparison.look_at(None)


def list_more_imports() -> None:
    """Go on listing imports: a vector env's worker imports its libraries after it has begun to run."""
    if start_state.import_list:
        start_state.import_list.go_on()


def tell_imports() -> None:
    if start_state.import_list:
        start_state.import_list.tell()


def allow_children() -> None:
    """Let this daemon process start children. They end when it does."""
    for backend in loaded_backends():
        backend.process.current_process()._config.pop("daemon", None)
    this_process.ties_children = True


def _recorded(work: Callable[[], object]) -> object:
    """Call `work`. If it fails, write that into the report and exit, so that nothing else prints it."""
    me, pid = this_process.recorder, os.getpid()
    assert me is not None
    try:
        return work()
    except SystemExit as error:
        if pid == os.getpid():
            me.exiting(error)
        raise
    except BaseException as error:
        if pid != os.getpid():  # This is a child of an `os.fork()` in `work`, not the worker itself.
            raise
        me.failing(error)
        raise SystemExit(1) from None


def _finish_threads_and_hooks(backend: Backend) -> None:
    """Join the threads and run the `atexit` hooks now, while this process's queues still work."""
    me = threading.current_thread()
    busy = any(each is not me and not each.daemon for each in threading.enumerate())
    if busy and any(each.daemon for each in backend.process.active_children()):
        return  # A thread may be waiting for a daemon process to be terminated, so keep the stock order.
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
