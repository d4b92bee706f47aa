"""The parent's side of starting a protected process."""

from __future__ import annotations

import functools
import gc
import io
import operator
import os
import re
import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from .._base import log
from .._base.backend import Backend
from .._base.errors import raise_in_place
from .._base.own_code import is_own_module
from .._base.settings import settings
from .._crash import printing
from .._crash.record import Worker
from .._pickling.definitions import global_names
from .._pickling.objects import ATOMS
from .._pickling.substitutes import Call
from .._state.guard import main_stack
from .._watch import connection, ends, exit, popen
from . import child, handover
from .delivery import deliver
from .handover import Options
from .new_interpreter import call_in_new_interpreter
from .payload import build_payload
from .slow_starts import slow_starts
from .supplier import Supplier

if TYPE_CHECKING:
    from .warm_start import WarmStart

_MOST_FOLLOWED = 20_000  # A replay buffer among the arguments must not slow the start.

_exit_hooked: set[tuple[int, str]] = set()


class Launch(handover.Start):
    """One call of `Process.start()`, around the stock one."""

    def __init__(self, backend: Backend, process: Any, method: str) -> None:
        options: Options | None = getattr(process, "_winsafe_options", None)
        super().__init__(
            backend, Worker(process.name, daemon=process.daemon, explicit=options is not None), process
        )
        self.method, self.options = method, options or Options()
        vars(process).pop("_winsafe_options", None)  # They are for this side, and need not pickle.
        self.awaited = vars(process).pop("_winsafe_awaited", self.options.awaited)
        self.tied = process.daemon or handover.tie_all_children
        if self.options.popen:
            process._Popen, self.tied = self.options.popen, False
        self._preparation: dict[str, Any] | None = None
        self._threads = settings.worker_threads or self.options.threads
        self.warm_start: WarmStart | None = None

    def run(self, start: Callable[[Any], None]) -> None:
        worker = self.worker
        if self.method == "spawn" and not self.options.popen and not getattr(sys, "frozen", False):
            if settings.warm_start:
                from .warm_start import WarmStart

                self.warm_start = WarmStart(self.backend, self.process, self._threads)
            else:
                slow_starts.note(worker)
        has_spare = bool(self.warm_start and self.warm_start.spare)  # The background thread has created that.
        self._from_main_thread = threading.current_thread() is threading.main_thread() and not has_spare
        self._tells_imports = self.warm_start is not None and not has_spare
        try:
            with self:
                self._fork(start) if self.method == "fork" else start(self.process)
        except BaseException as error:
            if self._clean_up(error):
                raise_in_place(printing.raised(worker, "before it had read its arguments"), error.__context__)
            raise
        finally:
            if self.warm_start:
                self.warm_start.finish(worker, self.plan)
        worker.ends = worker.ends or self.ends
        # Another library's kind of process does not run our set-up, so its ends count as out of sight.
        known = self.plan and (self.options.popen or popen.is_stock(self.backend, self.process._popen))
        popen.hand_ends(self.ends if known else worker.ends, worker, is_watched=bool(known))
        if known:
            self._watch(self.process._popen)
        else:  # Another library's kind of process, such as loky's.
            worker.report.close()

    def _plan(self, checksums: dict[str, Any] | None) -> handover.Plan:
        assert self.backend.attach is not None
        return handover.Plan(
            attach=functools.partial(self.backend.attach, self.backend.name),
            name=self.worker.name,
            method=self.method,
            awaited=self.awaited or any(not end.needs_failure for end in self.ends),
            tied=self.tied,
            ends_at_once=handover.tie_all_children,
            parent_pid=os.getpid(),
            from_main_thread=self._from_main_thread,
            threads=self._threads,
            tells_imports=self._tells_imports,
            screen=log.screen(),
            settings=settings.for_worker(),
            checksums=checksums,
        )

    def _fork(self, start: Callable[[Any], None]) -> None:
        """Nothing is pickled, so we must look for what the child is given."""
        worker = self.worker
        worker.ends = ends.open_ends()
        forkers = [] if worker.daemon else list(self.backend.util._afterfork_registry.values())
        proxies = [each for each in forkers if hasattr(type(each), "_callmethod")]
        handed = _handed_to(self.process) if worker.ends or proxies else set()
        self.ends = [end for end in worker.ends if end.key in handed]
        worker.proxies = [each for each in proxies if id(each) in handed]
        self.plan = self._plan(None)
        with ends.followed_fork() as worker.forked_at:
            start(self.process)

    def _watch(self, stock_popen: Any) -> None:
        popen.watch(stock_popen, self.worker)
        _hook_exit(self.backend)

    def _clean_up(self, error: BaseException) -> bool:
        """Leave no half-started child behind. Return whether it was the child that failed."""
        half_started, worker = self.popen, self.worker
        died = isinstance(error, BrokenPipeError) and self.plan is not None
        if died and self.method == "forkserver" and hasattr(half_started, "sentinel"):
            # With no sentinel, it was the server itself that died.
            half_started.pid = self.backend.module("forkserver").read_signed(half_started.sentinel)
        if getattr(half_started, "pid", None) is None:
            worker.report.close()
            return False
        printing.leave_to_caller(worker)
        self._watch(half_started)
        if died:
            worker.wait(10)
        half_started.kill()
        half_started.wait(10)
        half_started.close()
        return died

    def dump(self, stock: Callable[..., None], value: Any, file: Any) -> bool:
        """Stand in for the two `reduction.dump` calls that feed a spawned child. Return False for others."""
        if self.popen is None and isinstance(value, dict) and "sys_path" in value:
            self.popen, self._preparation = self.backend.context.get_spawning_popen(), dict(value)
            return True  # Held back until we know which pipes the process takes along.
        if value is not self.process or self._preparation is None:
            return False
        preparation, self._preparation = self._preparation, None
        handover.share_reducers(self.backend)
        payload = build_payload(self.backend, self.process, self.method, self.options, preparation)
        self.plan = self._plan(payload.checksums)
        if payload.checksums is not None:
            self.worker.answer_request = Supplier(self, payload.checksums, has_script=payload.spawn_imports)
        # The child cannot import this package yet, so `Inherited` is of no use here.
        place: object = self.worker.report.place
        if sys.platform != "win32" and isinstance(place, int):
            place = Call(operator.methodcaller("detach"), self.backend.reduction.DupFd(place))
        head = io.BytesIO()
        stock({**preparation, "winsafe_mp": call_in_new_interpreter(child.spawned, self.plan, place)}, head)
        deliver(self.popen, file, head.getvalue(), payload.data)
        return True


def _handed_to(process: object) -> set[int]:
    """Return the ids of what a fork's target and arguments lead to. It has all else too, but may not use it.

    This only picks the worker that a message names. No wait is ended on it.
    """
    seen: dict[int, object] = {}
    pending = deque([type(process), *vars(process).values()])
    while pending and len(seen) < _MOST_FOLLOWED:
        value: Any = pending.popleft()
        kind = type(value)
        # Another Process object keeps its own ends as attributes, and those are not for this child.
        if id(value) in seen or kind in ATOMS or issubclass(kind, ModuleType) or hasattr(kind, "_Popen"):
            continue
        seen[id(value)] = value
        if kind is FunctionType:
            named = global_names(value.__code__) if is_own_module(value.__module__) else ()
            pending += (value.__closure__, value.__defaults__, *map(value.__globals__.get, named))
        elif not issubclass(kind, type):
            pending += gc.get_referents(value)[: _MOST_FOLLOWED // 10]
        elif is_own_module(value.__module__):
            pending += vars(value).values()
    return set(seen)


def _hook_exit(backend: Backend) -> None:
    if (os.getpid(), backend.name) not in _exit_hooked:
        _exit_hooked.add((os.getpid(), backend.name))
        # multiprocessing runs priorities of 0 and more before it terminates daemons, the rest after.
        backend.util.Finalize(None, exit.before_exit, exitpriority=100)
        backend.util.Finalize(None, _after_exit, (backend,), exitpriority=-1)


def _after_exit(backend: Backend) -> None:
    printing.flush()
    connection.retire_all()
    popen.retire_all(backend)


def start(backend: Backend, stock: Callable[[Any], None]) -> Callable[[Any], None]:
    def start(self: Any) -> None:
        default = backend.context._default_context
        method = (
            getattr(self, "_start_method", None)
            or default.get_start_method(allow_none=True)
            or default._default_context.get_start_method()
        )
        protected = settings.installed or handover.tie_all_children or hasattr(self, "_winsafe_options")
        is_importing = protected and hasattr(backend.process.current_process(), "_inheriting")
        # The stock start is about to raise. A script that expects that error uses it as its guard.
        if is_importing and not any("RuntimeError" in each.f_code.co_names for each in main_stack()):
            child.started_on_import = True
        if protected and self._popen is None and not self._closed:
            vars(sys.modules["__main__"]).setdefault("__spec__", None)  # pdb removes it, and spawn needs it.
            Launch(backend, self, method).run(stock)
        else:
            stock(self)

    return start


def dump(backend: Backend, stock: Callable[..., None]) -> Callable[..., None]:
    def dump(obj: object, file: Any, *args: Any, **kwargs: Any) -> None:
        launch = handover.current()
        if not (isinstance(launch, Launch) and launch.backend is backend and launch.dump(stock, obj, file)):
            stock(obj, file, *args, **kwargs)

    return dump


def spawnv_passfds(backend: Backend, stock: Callable[..., Any]) -> Callable[..., Any]:
    def spawnv_passfds(path: Any, args: Sequence[Any], passfds: Sequence[int]) -> Any:
        if (warm_start := _warm_start()) and list(args[-3::2]) == ["-c", "--multiprocessing-fork"]:
            pid = warm_start.create_process(
                lambda program, descriptors: stock(path, [*args[:-2], program, args[-1]], descriptors),
                *(args[-2], passfds),
            )
        else:
            pid = stock(path, args, passfds)
        if "--multiprocessing-fork" in args:
            read_end = passfds[-2]
            if any(f"pipe_handle={read_end}" in os.fsdecode(arg) for arg in args):
                # Let go of the pipe but keep the number, which the caller closes later.
                null = os.open(os.devnull, os.O_RDONLY)
                os.dup2(null, read_end, inheritable=False)
                os.close(null)
        return pid

    return spawnv_passfds


def winapi(backend: Backend, stock: Any) -> object:
    """Return what the stock start on Windows sees as `_winapi`: the same, but that it may take a spare."""

    def create_process(path: str, command: str, *rest: Any) -> Any:
        parts = re.fullmatch(r'(.* "-c" )"([^"]*)"( "--multiprocessing-fork")', command)
        if not (parts and (warm_start := _warm_start())):
            return stock.CreateProcess(path, command, *rest)

        def create(program: str, descriptors: Sequence[int]) -> Any:
            from subprocess import list2cmdline

            return stock.CreateProcess(path, f"{parts[1]}{list2cmdline([program])}{parts[3]}", *rest)

        return warm_start.create_process(create, parts[2], ())

    body = {
        "CreateProcess": staticmethod(create_process),
        "__getattr__": lambda _, name: getattr(stock, name),
    }
    return type("WinApi", (), body)()


def _warm_start() -> WarmStart | None:
    launch = handover.current()
    return launch.warm_start if isinstance(launch, Launch) else None
