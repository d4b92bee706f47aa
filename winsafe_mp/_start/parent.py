"""The parent's side of a start, in the order in which it happens. `child` is the other side.

Every start comes here: that of our `Process`, of the stock one after `install()`, and of our own workers.
"""

from __future__ import annotations

import io
import operator
import os
import sys
import threading
import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, TypeVar, cast

from .._base import log
from .._base.backend import Backend
from .._base.own_code import is_own_module, own_modules
from .._base.settings import settings
from .._base.stack import raise_in_place
from .._base.this_process import this_process
from .._crash import printing, starting
from .._crash.record import Worker
from .._files import known
from .._pickling.definitions import is_scripts_definition
from .._pickling.main_globals import script_globals
from .._pickling.messages import name_faults
from .._pickling.substitutes import Call
from .._state import guard
from .._state.checksums import take_checksums
from .._watch import backlog, ends, handover, popen
from . import child
from .asking import asker
from .delivery import deliver
from .inheritance import reached_from
from .manager_state import ask_at_first_own_object
from .new_interpreter import call_in_new_interpreter
from .plan import Facts, Plan, make_plan
from .sharing import as_if_starting, for_start, share_reducers, sharing_of
from .slow_starts import slow_starts
from .stock_pickle import StockPickle
from .supplier import Supplier
from .thread_cap import THREAD_VARIABLES

if TYPE_CHECKING:
    from .._state.restore import State
    from .._state.snapshot import Snapshot
    from .warm_start import WarmStart

T = TypeVar("T")


def start(backend: Backend, stock: Callable[[Any], None]) -> Callable[[Any], None]:
    """Stand in for `Process.start`."""

    def start(self: Any) -> None:
        is_protected = settings.installed or this_process.ties_children or hasattr(self, "_winsafe_own")
        if not is_protected or self._popen is not None or self._closed:
            return stock(self)
        # During a worker's import the stock start raises. A script may catch that error as its main guard.
        if backend.is_importing_script():
            is_expected = any("RuntimeError" in each.f_code.co_names for each in guard.main_stack())
            child.start_state.started_worker_on_import |= not is_expected
        vars(sys.modules["__main__"]).setdefault("__spec__", None)  # pdb removes it, and spawn needs it.
        facts = vars(self).pop("_winsafe_facts", None) or _facts_about(backend, self)
        return Start(backend, self, facts).run(stock)

    return start


def _facts_about(backend: Backend, process: Any) -> Facts:
    default, follows_default = backend.context._default_context, not getattr(process, "_start_method", None)
    chosen = default._actual_context or default._default_context
    kind = chosen.Process if follows_default else None
    return gather_facts(
        method=chosen.get_start_method() if follows_default else process._start_method,
        role="manager" if _is_manager(process) and not backend.uses_dill else "process",
        fork_is_asked=hasattr(kind, "_winsafe_like_fork") or hasattr(process, "_winsafe_like_fork"),
        is_own_class=hasattr(process, "_winsafe_own"),
        is_daemon=process.daemon,
    )


def _is_notebook(facts: Facts) -> bool:
    """Is this a process of a `__main__` that is typed in? One that `python -m` runs has a file."""
    return facts.role == "process" and not (facts.has_file or "__file__" in script_globals())


def _is_manager(process: Any) -> bool:
    return getattr(vars(process).get("_target"), "__qualname__", "") == "BaseManager._run_server"


def gather_facts(**about_worker: Any) -> Facts:
    """Return the `Facts` for a start: `about_worker`, and what is true of this process and the script."""
    facts = Facts(
        **about_worker,
        parent_runs_env=this_process.ties_children,
        worker_threads=settings.worker_threads,
        threads_are_set=any(name in os.environ for name in THREAD_VARIABLES),
    )
    if facts.method not in ("spawn", "forkserver"):  # Neither a fork nor loky imports the script.
        return facts
    asker.ask_for_state()  # A `Manager`'s server cannot pass on what it has not yet asked for.
    reason, script = guard.why_not_importable(), guard.running_script()
    facts = facts._replace(
        fork_is_asked=facts.fork_is_asked or bool(settings.like_fork),
        parent_is_like_fork=this_process.started_like_fork,
        has_file=reason != guard.NO_FILE,
        has_source=script is not None,
        unguarded=reason if reason and reason != guard.NO_FILE else "",
        guard_is_known=guard.has_known_guard(),
        parent_lacks_script=this_process.lacks_script,
    )
    if make_plan(facts).script == "needless":  # The slow search below could change only this plan.
        from .._state.allow_list import first_line_with_effects

        if line := first_line_with_effects(script) if script else 1:
            log.info(
                f"each env worker imports the script, because its line {line} may change other modules. "
                "Move that into the factory or initializer=, and the workers start faster."
            )
            return facts._replace(has_effects=True)
    return facts


class Start(handover.Handover):
    """One call of `Process.start()`. It runs the stock one, which calls `dump` back unless it forks."""

    def __init__(self, backend: Backend, process: Any, facts: Facts) -> None:
        super().__init__(backend, Worker(process.name, daemon=process.daemon))
        self.process, self.facts, self.plan = process, facts, make_plan(facts)
        self.worker.is_manager = _is_manager(process)
        # Only the parent needs these two attributes, so they are removed before the process is pickled.
        self._is_awaited = vars(process).pop("_winsafe_awaited", facts.role == "envs")
        self._recipes = vars(process).pop("_winsafe_recipes", {})
        self.warm_start: WarmStart | None = None
        self._info: child.StartInfo | None = None
        self._preparation: dict[str, Any] | None = None

    def run(self, stock: Callable[[Any], None]) -> None:
        worker, process = self.worker, self.process
        if self.plan.may_be_spare and not getattr(sys, "frozen", False):
            if settings.warm_start:
                from .warm_start import WarmStart

                self.warm_start = WarmStart(self.backend, process, self.plan.threads)
            else:
                slow_starts.note(worker)
        backlog.before_start()
        for file in list(known.unemptied.values()):  # The worker may append to it.
            file.use("outside")
        try:
            with self:
                self._fork(stock) if self.plan.state == "inherited" else stock(process)
        except BaseException as error:
            if self._clean_up(error):
                raise_in_place(printing.raised(worker, "before it had read its arguments"), error.__context__)
            raise
        finally:
            if self.warm_start:
                self.warm_start.finish(worker, self._info)

        worker.ends = worker.ends or self.ends
        if self._info and (self.facts.own_server or popen.is_stock(self.backend, process._popen)):
            popen.hand_ends(self.ends, worker)
            popen.watch(self.backend, process._popen, worker)
        else:  # Another library, such as loky, has launched the process, so it lacks the set-up in `child`.
            popen.hand_ends(worker.ends, worker, is_watched=False)
            worker.report.close()

    def _fork(self, stock: Callable[[Any], None]) -> None:
        """Start by a real fork. Nothing is pickled, so search for the pipes and proxies it will use."""
        worker, process = self.worker, self.process
        worker.ends = ends.open_ends()
        registered = [] if worker.daemon else list(self.backend.util._afterfork_registry.values())
        proxies = [each for each in registered if hasattr(type(each), "_callmethod")]
        reached = reached_from(process) if worker.ends or proxies else set()
        self.ends = [end for end in worker.ends if end.key in reached]
        worker.proxies = [each for each in proxies if id(each) in reached]
        if self.plan.outlives_parent_by is not None or not hasattr(os, "pidfd_open"):
            from .._base import linux

            linux.libc()  # In the child, its import could wait for ever for a thread that is not there.
        child.start_state.forks[id(process)] = self._make_info({}), worker
        try:
            with ends.followed_fork() as worker.forked_at:
                stock(process)
        finally:
            child.start_state.forks.pop(id(process), None)

    def dump(self, stock: Callable[..., None], value: Any, file: Any) -> bool:
        """Take over the pickling of the preparation data and the process. Return False for all else."""
        if self.popen is None and isinstance(value, dict) and "sys_path" in value:
            self.popen, self._preparation = self.backend.context.get_spawning_popen(), dict(value)
            return True  # It is written later, with the process, since the plan may yet change.
        if value is not self.process or self._preparation is None:
            return False
        preparation, self._preparation = self._preparation, None
        share_reducers(self.backend)
        try:
            data = self._pickle_stock_way() or self._pickle_like_fork()
        except Exception as error:
            from .._pickling.paths import parts_of_process

            name_faults(error, parts_of_process(self.process), at_start=True, backend=self.backend)
            raise
        if self.plan.script != "by spawn":
            self._keep_from_importing(preparation)
        info = self._make_info(self._offer_state())
        if self.plan.state == "by name" and _is_notebook(self.facts) and b"loudpickle" in data:
            from .._state import notebook

            info = info._replace(set_up=notebook.set_up(self.backend))
        preparation["winsafe_mp"] = self._first_call(info)
        stock(preparation, head := io.BytesIO())
        deliver(self.popen, file, head.getvalue(), data)
        return True

    def _pickle_stock_way(self) -> bytes | None:
        """Return the stock pickle of the process, or None if it must start like a fork instead."""
        state, value = self.plan.state, self.process
        if state == "snapshot":
            return None
        if state == "when needed":
            set_up = Call(ask_at_first_own_object, self.backend, set(own_modules()), sys.getrecursionlimit())
            value = Call(operator.getitem, (set_up, value), 1)
        try:
            pickled = StockPickle(self.backend, value, self._recipes)
        except Exception as error:
            # A start like a fork would fail on these too. The error about a fork's lock says what to do.
            is_final = isinstance(error, (MemoryError, RecursionError)) or "in a fork context" in str(error)
            if is_final or state in ("by message", "none"):
                raise
            obstacle = f"the stock start cannot pickle it: {error!r}"
        else:
            if (lacking := next(filter(self._would_lack, pickled.definitions), None)) is None:
                return pickled.finish()
            pickled.take_back()
            obstacle = f"its import would not make {lacking.__qualname__}"
        self.plan = make_plan(self.facts._replace(obstacle=obstacle))
        return None

    def _would_lack(self, definition: Any) -> bool:
        if self.plan.state == "when needed":
            return is_own_module(definition.__module__)
        if self.plan.state != "by name" or self.backend.uses_dill or not is_scripts_definition(definition):
            return False
        is_own_class = self.facts.is_own_class
        return not self.facts.has_file or guard.worker_lacks(definition, even_if_defined_twice=is_own_class)

    def _pickle_like_fork(self) -> bytes:
        from .._state.restore import restore

        plan, process = self.plan, self.process
        self.worker.ready_by = time.monotonic() + starting.MOST_SECONDS
        state, shared, _ = take_snapshot(
            plan, self.backend, lambda each: each.add_process(process, shares_tensors=plan.shares_tensors)
        )
        return StockPickle(self.backend, Call(restore, state, for_start(shared))).finish()

    def _keep_from_importing(self, preparation: dict[str, Any]) -> None:
        preparation.pop("init_main_from_name", None)
        preparation.pop("init_main_from_path", None)
        if self.plan.method == "forkserver":  # The server would import the script too.
            server = self.backend.forkserver._forkserver
            server.set_forkserver_preload([each for each in server._preload_modules if each != "__main__"])

    def _offer_state(self) -> dict[str, Any]:
        """Get ready to answer the worker's requests, if it may make any. Return the checksums to send it."""
        if self.plan.state not in ("by name", "when needed"):
            return {}
        only_names: dict[str, Any] = {"": {name: {} for name in script_globals()}}
        checksums = take_checksums() if self.plan.state == "by name" else only_names
        self.worker.answer_request = Supplier(self, checksums, has_script=self.plan.script == "by spawn")
        return checksums

    def _make_info(self, checksums: dict[str, Any]) -> child.StartInfo:
        # A spare process is created by the background thread, so never by the main thread.
        has_spare = bool(self.warm_start and self.warm_start.has_spare)
        self._info = child.StartInfo(
            plan=cast(Plan, SimpleNamespace(**self.plan._asdict())),  # So the child need not load `plan`.
            backend=self.backend,
            name=self.worker.name,
            settings=settings.for_worker(),
            parent_pid=os.getpid(),
            from_main_thread=threading.current_thread() is threading.main_thread() and not has_spare,
            screen=log.screen(),
            is_awaited=self._is_awaited or any(not end.needs_failure for end in self.ends),
            lists_imports=self.warm_start is not None and not has_spare,
            checksums=checksums,
        )
        return self._info

    def _first_call(self, info: child.StartInfo) -> Call:
        """Return the child's first call. It unpickles the report's place before it has this package."""
        place: object = self.worker.report.place
        if sys.platform != "win32" and isinstance(place, int):
            place = Call(operator.methodcaller("detach"), self.backend.reduction.DupFd(place))
        return call_in_new_interpreter(child.begin_spawned, info, place)

    def _clean_up(self, error: BaseException) -> bool:
        """Leave no half-started child behind. Return whether it was the child that failed."""
        half_started, worker = self.popen, self.worker
        died = isinstance(error, BrokenPipeError) and self._info is not None
        if died and self.plan.method == "forkserver" and hasattr(half_started, "sentinel"):
            # With no sentinel, it was the server itself that died.
            half_started.pid = self.backend.forkserver.read_signed(half_started.sentinel)
        if getattr(half_started, "pid", None) is None:
            worker.report.close()
            return False
        printing.leave_to_caller(worker)
        popen.watch(self.backend, half_started, worker)
        if died:
            worker.wait(10)
        half_started.kill()
        half_started.wait(10)
        half_started.close()
        return died


def dump(backend: Backend, stock: Callable[..., None]) -> Callable[..., None]:
    """Stand in for `reduction.dump`, through which the stock spawn pickles."""

    def dump(obj: object, file: Any, *args: Any, **kwargs: Any) -> None:
        start = handover.current()
        if not (isinstance(start, Start) and start.backend is backend and start.dump(stock, obj, file)):
            stock(obj, file, *args, **kwargs)

    return dump


def take_snapshot(
    plan: Plan, backend: Backend | None, add: Callable[[Snapshot], T]
) -> tuple[State, list[object], T]:
    """Pickle the state that `plan` asks for, and what `add` puts in. Return the shared objects apart."""
    from .._state.snapshot import take

    if plan.like_fork:
        log.debug(f"a worker starts like a fork, because {plan.like_fork}")
        this_process.takes_part_in_fork = True
    how = {"like_fork": bool(plan.like_fork), "script": plan.script, "for_envs": plan.state == "by message"}
    with as_if_starting():
        snapshot, state, added = take(sharing_of(backend), add, **how)
    return state, snapshot.shared, added
