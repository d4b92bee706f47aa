"""The child's side of a protected process, from its first instruction to its exit."""

from __future__ import annotations

import atexit
import functools
import os
import sys
import threading
import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from .._base import log
from .._base.backend import Backend, loaded_backends
from .._base.settings import settings
from .._crash import recorder
from .._crash.exit_codes import GUARD_ADVICE
from .._crash.report import News
from .._pickling import main_globals
from .._state import differences
from .._watch import connection, parent_death
from .._watch.answers import answer_parent
from . import handover
from .asking import asker
from .comparing import look_for_differences
from .import_list import begin_listing, tell_imports
from .thread_cap import cap_threads

# Before 3.13 a child closes its queues under the threads and exit hooks that still use them.
_CLOSES_QUEUES_FIRST = sys.version_info < (3, 13)
_starting: list[handover.Plan] = []  # Holds this process's plan while it starts, and is empty afterwards.


_began_at = 0.0
started_on_import = False  # The script has tried to start a worker while this one imported it.


def spawned(plan: handover.Plan, place: int | str | None) -> None:
    """Called while a spawned child unpickles its preparation data: before it imports the script."""
    vars(settings).update(plan.settings)
    backend = plan.attach()
    _begin(backend, plan, place)
    if settings.activate:
        settings.activate()
    if plan.tells_imports:
        begin_listing()
    _record_start_up(backend, may_ask=plan.checksums is not None)


def _begin(backend: Backend, plan: handover.Plan, place: int | str | None) -> None:
    global _began_at
    _starting[:], _began_at = [plan], time.monotonic()
    differences.expect(plan.checksums or {})
    handover.tie_all_children = False
    me = recorder.Recorder(plan.name, place, plan.parent_pid, plan.screen, plan.awaited)
    answer_parent(me, plan.parent_pid)
    if plan.method != "spawn" and _CLOSES_QUEUES_FIRST:
        atexit._clear()  # Hooks that came with the fork are the parent's to run.
    if plan.threads:
        cap_threads(plan.threads)
    if plan.tied:
        parent_death.follow_parent(
            plan.parent_pid, at_once=plan.ends_at_once, from_main_thread=plan.from_main_thread
        )


def _after_fork(forked: handover.Start, plan: handover.Plan) -> None:
    report = forked.worker.report
    place, report.place = report.place, None
    report.close()
    _begin(forked.backend, plan, place)
    for end in forked.worker.ends:
        connection.watch(end)


def _record_start_up(backend: Backend, *, may_ask: bool) -> None:
    """Catch a failure while the script is imported, or while the process object is unpickled."""
    spawn = backend.module("spawn")
    stock_prepare, stock_pickle = spawn.prepare, backend.reduction.pickle

    def prepare(data: dict[str, Any]) -> None:
        spawn.prepare = stock_prepare
        _recorded(functools.partial(stock_prepare, data))
        if may_ask:
            asker.begin(backend)
        backend.reduction.pickle = SimpleNamespace(load=load)  # For the one call that comes next.

    def load(file: Any) -> object:
        backend.reduction.pickle = stock_pickle
        return _recorded(functools.partial(stock_pickle.load, file))

    spawn.prepare = prepare


def _recorded(work: Callable[[], object]) -> object:
    """Call `work`. If it fails, write that into the report and exit, so that nothing else prints it."""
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
    """Join the threads and run the `atexit` hooks now, while this process's queues still work."""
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
    handover.tie_all_children = True


def own_children() -> list[Any]:
    return [each for backend in loaded_backends() for each in backend.process.active_children()]


def bootstrap(backend: Backend, stock: Callable[..., Any]) -> Callable[..., Any]:
    def _bootstrap(self: Any, *args: Any, **kwargs: Any) -> Any:
        forked = handover.take_over_fork()
        if forked and forked.process is self and forked.plan:
            _after_fork(forked, forked.plan)
        if _starting:
            _starting.clear()
            self.run = functools.partial(_run, backend, self, self.run, vars(self).get("run"))
        return stock(self, *args, **kwargs)

    return _bootstrap


def _run(backend: Backend, process: Any, run: Callable[[], object], own: object) -> None:
    """Stand in for `process.run` once. `own` is the `run` that the program set on the instance, if any."""
    assert recorder.current is not None
    if own is None:
        del process.run
    else:
        process.run = own
    recorder.current.has_begun = True
    tell_imports()
    if started_on_import:
        log.tell_parent(f"your script hides the error of a worker's import. {GUARD_ADVICE}")
    recorder.current.say(News.RUNNING, time.monotonic() - _began_at)
    try:
        with main_globals.noting_given_globals():
            look_for_differences(process)
            _recorded(run)
    finally:
        differences.look_again()
        if _CLOSES_QUEUES_FIRST:
            _finish_threads_and_hooks(backend)
