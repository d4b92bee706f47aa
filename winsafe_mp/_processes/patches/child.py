"""The child's side of a protected process, from its first instruction to its exit."""

from __future__ import annotations

import atexit
import functools
import importlib
import os
import pickle
import sys
import threading
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from ..._settings import settings
from ..crash import recorder
from ..watch import parent_death
from ..watch.answers import answer_parent
from ..watch.reach import reachable
from . import connection, launch, starting
from .apply import attach
from .backend import Backend, loaded_backends
from .thread_cap import cap_threads

__all__ = ["allow_children", "bootstrap", "importing_main", "own_children", "spawned"]

# Before 3.13 a child closes its queues under the threads and exit hooks that still use them.
_CLOSES_QUEUES_FIRST = sys.version_info < (3, 13)
_starting: list[launch.Plan] = []  # The plan of this process, until it runs.


def spawned(pickled_plan: bytes, place: int | str | None) -> None:
    """Called while a spawned child unpickles its preparation data: before it imports the script."""
    plan: launch.Plan = pickle.loads(pickled_plan)
    vars(settings).update(plan.settings)
    backend = attach(plan.backend)
    _begin(backend, plan, place)
    if settings.installed:
        importlib.import_module("winsafe_mp._install").activate()  # By name: it stands above this layer.
    _record_start_up(backend)


def _begin(backend: Backend, plan: launch.Plan, place: int | str | None) -> None:
    _starting[:] = [plan]
    launch.tie_all_children = False
    me = recorder.Recorder(plan.name, place, plan.parent_pid, plan.screen, plan.awaited)
    answer_parent(me, forked=plan.method == "fork")
    if plan.method != "spawn" and _CLOSES_QUEUES_FIRST:
        atexit._clear()  # Hooks that came with the fork are the parent's to run.
    if plan.threads:
        cap_threads(plan.threads)
    if plan.tied:
        parent_death.follow_parent(plan.parent_pid, from_main_thread=plan.from_main_thread)


def _after_fork(forked: launch.Launch, plan: launch.Plan) -> None:
    report = forked.worker.report
    place, report.place = report.place, None
    report.close()
    # While this process has its parent's report open, the grandparent waits for it too.
    if forked.recorder and not reachable([forked.process], forked.from_above, quick=True):
        forked.recorder.report.close_after_fork()
    _begin(forked.backend, plan, place)
    for end in forked.worker.ends:
        connection.watch(end)


def _record_start_up(backend: Backend) -> None:
    """Catch a failure while the script is imported, or while the process object is unpickled."""
    spawn = backend.module("spawn")
    stock_prepare, stock_pickle = spawn.prepare, backend.reduction.pickle

    def prepare(data: dict[str, Any]) -> None:
        spawn.prepare = stock_prepare
        _recorded(functools.partial(stock_prepare, data))
        backend.reduction.pickle = SimpleNamespace(load=load)  # For the one call that comes next.

    def load(file: Any) -> object:
        backend.reduction.pickle = stock_pickle
        return _recorded(functools.partial(stock_pickle.load, file))

    spawn.prepare = prepare


def _recorded(work: Callable[[], object]) -> object:
    me, pid = recorder.current, os.getpid()
    assert me is not None
    try:
        return work()
    except SystemExit as error:
        if pid == os.getpid():
            me.exiting(error)
        raise
    except BaseException as error:
        if pid != os.getpid():  # The work called `os.fork()`, and this is not the process on record.
            raise
        me.failing(error)
        raise SystemExit(1) from None


def _finish_threads_and_hooks(backend: Backend) -> None:
    me = threading.current_thread()
    busy = any(each is not me and not each.daemon for each in threading.enumerate())
    if busy and any(each.daemon for each in backend.process.active_children()):
        return  # That thread may be waiting for a daemon process to be terminated, as it always has been.
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()


def importing_main() -> bool:
    """Is this a spawned child that is still importing the script?"""
    return bool(_starting)


def allow_children() -> None:
    """Let this daemon process start children. They end when it does."""
    for backend in loaded_backends():
        backend.process.current_process()._config.pop("daemon", None)
    launch.tie_all_children = True


def own_children() -> list[Any]:
    return [each for backend in loaded_backends() for each in backend.process.active_children()]


def bootstrap(backend: Backend, stock: Callable[..., Any]) -> Callable[..., Any]:
    def _bootstrap(self: Any, *args: Any, **kwargs: Any) -> Any:
        forked = starting.take_over_fork()
        if isinstance(forked, launch.Launch) and forked.process is self and forked.plan:
            _after_fork(forked, forked.plan)
        if _starting:
            _starting.clear()
            self.run = functools.partial(_run, backend, self, self.run, vars(self).get("run"))
        return stock(self, *args, **kwargs)

    return _bootstrap


def _run(backend: Backend, process: Any, run: Callable[[], object], own: object) -> None:
    assert recorder.current is not None
    if own is None:
        del process.run
    else:
        process.run = own
    recorder.current.say("running")
    try:
        _recorded(run)
    finally:
        if _CLOSES_QUEUES_FIRST:
            _finish_threads_and_hooks(backend)
