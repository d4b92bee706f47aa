"""The parent's side of starting a protected process."""

from __future__ import annotations

import copyreg
import io
import itertools
import operator
import os
import pickle
import sys
import threading
from collections.abc import Callable
from typing import Any

from ..._errors import raise_in_place
from ..._settings import settings
from ..crash import printing
from ..crash.record import Worker
from ..watch import exit, parent_death, peers
from ..watch.fork_arguments import find_ends
from ..watch.peers import End
from . import delivery, popen
from .backend import Backend
from .bootstrap import FIND_PACKAGE, HOME
from .options import Options
from .payload import build_payload

__all__ = [
    "Inherited",
    "Launch",
    "current",
    "hand_over",
    "running_pids",
    "take_over_fork",
]

_BOOTSTRAP = f"{FIND_PACKAGE}from {__package__}.child import spawned\nspawned(plan, place)"

tie_all_children = False  # In a vector-env worker, whatever the env starts must end with it.
_thread = threading.local()
_spawned = itertools.count()
_exit_hooked: set[tuple[int, str]] = set()


class Plan:
    """What the child needs to know."""

    def __init__(self, launch: Launch) -> None:
        self.backend, self.name = launch.backend.name, launch.worker.name
        self.awaited = launch.worker.awaited or bool(launch.ends)
        self.first = launch.method != "fork" and next(_spawned) == 0
        self.method, self.tied, self.parent_pid = launch.method, launch.tied, os.getpid()
        self.from_main_thread = threading.current_thread() is threading.main_thread()
        self.threads = settings.worker_threads or launch.options.threads
        self.stacks = launch.options.stacks
        self.settings = {**vars(settings), "env_index": None}


class _Call:
    """Pickles as a call, which the child makes as it unpickles."""

    def __init__(self, function: Callable[..., object], *args: object) -> None:
        self._call = function, args

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


class Inherited:
    """A descriptor or a Windows handle that, in a starting process's arguments, becomes the child's own."""

    def __init__(self, number: int) -> None:
        self._number = number

    def __reduce__(self) -> tuple[Any, ...]:
        launch = current()
        assert launch is not None
        if sys.platform == "win32":
            return int, (launch.backend.context.get_spawning_popen().duplicate_for_child(self._number),)
        else:
            return _claim, (launch.backend.reduction.DupFd(self._number),)


def _claim(duplicate: Any) -> int:
    descriptor: int = duplicate.detach()
    os.set_inheritable(descriptor, False)
    return descriptor


class Launch:
    def __init__(self, backend: Backend, process: Any, method: str) -> None:
        self.backend, self.process, self.method = backend, process, method
        options: Options | None = getattr(process, "_winsafe_options", None)
        self.options = options or Options()
        vars(process).pop("_winsafe_options", None)  # They are for this side, and need not pickle.
        self.tied = process.daemon or tie_all_children
        if self.options.popen:
            process._Popen, self.tied = self.options.popen, False
        self.worker = Worker(process.name, daemon=process.daemon, explicit=options is not None)
        self.worker.awaited = self.options.awaited
        self.ends: list[End] = find_ends(process) if method == "fork" else []
        self.plan = Plan(self) if method == "fork" else None
        self._preparation: dict[str, Any] | None = None
        self._popen: Any = None
        self._took_over = False

    def run(self, start: Callable[[Any], None]) -> None:
        worker, outer = self.worker, current()
        _thread.launch = self
        try:
            start(self.process)
        except BaseException as error:
            died = self._clean_up(error)
            if died:
                raise_in_place(printing.raised(worker, "before it had read its arguments"), error.__context__)
            raise
        finally:
            _thread.launch = outer
        familiar = self.options.popen or popen.is_stock(self.backend, self.process._popen)
        known = self.plan is not None and familiar
        if not known:  # Another library's kind of process, such as loky's.
            worker.report.close()
        else:
            self._watch(self.process._popen)
            worker.give_back()
            worker.refresh()
            if worker.ending in ("error", "guard") and self._took_over:
                printing.show(worker)
        for end in self.ends:
            end.hand_to(worker if known else None)

    def _watch(self, stock_popen: Any) -> None:
        popen.watch(stock_popen, self.worker)
        if (os.getpid(), self.backend.name) not in _exit_hooked:
            _exit_hooked.add((os.getpid(), self.backend.name))
            # multiprocessing runs priorities of 0 and more before it terminates daemons, the rest after.
            self.backend.util.Finalize(None, exit.before_exit, exitpriority=100)
            self.backend.util.Finalize(None, exit.after_exit, exitpriority=-1)
            self.backend.util.Finalize(None, popen.retire_all, (self.backend,), exitpriority=-1)

    def _clean_up(self, error: BaseException) -> bool:
        """Leave no half-started child behind. Return whether it was the child that failed."""
        half, worker = self._popen, self.worker
        died = isinstance(error, BrokenPipeError) and self.plan is not None
        if died and self.method == "forkserver" and hasattr(half, "sentinel"):  # Else the server itself died.
            half.pid = self.backend.module("forkserver").read_signed(half.sentinel)
        if getattr(half, "pid", None) is None:
            worker.report.close()
            return False
        worker.awaited = True
        self._watch(half)
        if died:
            worker.wait(10)
        half.kill()
        half.wait(10)
        half.close()
        return died

    def dump(self, stock: Callable[..., None], value: Any, file: Any) -> bool:
        """Stand in for the two `reduction.dump` calls that feed a spawned child. Return False for others."""
        if self._popen is None and isinstance(value, dict) and "sys_path" in value:
            self._popen, self._preparation = self.backend.context.get_spawning_popen(), dict(value)
            if self.tied and self._popen is not None and sys.platform == "win32":
                parent_death.tie(self._popen.sentinel)
            return True  # Held back until we know which pipes the process takes along.
        if value is not self.process or self._preparation is None:
            return False
        preparation, self._preparation = self._preparation, None
        _share_reducers(self.backend)
        payload = build_payload(self.backend, self.process, self.method, self.options, preparation, stock)
        self.plan = Plan(self)
        report = self.worker.report
        # The child cannot import this package yet, so `Inherited` is of no use here.
        place: object = report.path
        if sys.platform != "win32" and report.descriptor is not None:
            place = _Call(operator.methodcaller("detach"), self.backend.reduction.DupFd(report.descriptor))
        scope = {"home": HOME, "plan": pickle.dumps(self.plan), "place": place}
        head = io.BytesIO()
        stock({**preparation, "winsafe_mp": _Call(exec, _BOOTSTRAP, scope)}, head)
        if len(payload) > delivery.SURELY_BUFFERED:
            self._took_over = True
            self.worker.take()  # While `start()` is blocked, a failure of the child is ours to raise.
        delivery.deliver(self._popen, file, head.getvalue(), payload)
        return True


def current() -> Launch | None:
    return getattr(_thread, "launch", None)


def take_over_fork() -> Launch | None:
    """In a forked child: return the launch that made it, which is now over."""
    launch, _thread.launch = current(), None
    return launch


def hand_over(end: End) -> int | None:
    """Note that `end` is being pickled. Return its token if it goes to a child that we are starting."""
    launch = current()
    if launch is None or launch.backend.context.get_spawning_popen() is None:
        end.hand_to(None)
        return None
    if end not in launch.ends:
        launch.ends.append(end)
    return end.token


def running_pids(backend: Backend) -> list[int]:
    return [
        each.pid for each in list(backend.process._children) if each._popen and each._popen.returncode is None
    ]


def _share_reducers(backend: Backend) -> None:
    """Let cloudpickle carry pipes, queues and shared values too, as SB3's and Gymnasium's wrappers need.

    It does not know multiprocessing's reducers, and would copy a handle's number without the handle.
    """
    for kind, reducer in backend.reducers().items():
        ours = kind.__module__ in (f"{backend.name}.connection", f"{backend.name}.heap")
        if (ours or _is_ctype(reducer)) and kind not in copyreg.dispatch_table:
            copyreg.pickle(kind, _reduce_if_launching)


def _is_ctype(reducer: object) -> bool:
    return getattr(reducer, "__name__", "") == "reduce_ctype"


def _reduce_if_launching(value: Any) -> Any:
    launch = current()
    if launch and launch.backend.context.get_spawning_popen():
        reducer = launch.backend.reducers().get(type(value))
        if reducer and (not _is_ctype(reducer) or hasattr(value, "_wrapper")):
            return reducer(value)
    return value.__reduce_ex__(pickle.DEFAULT_PROTOCOL)


def start(backend: Backend, stock: Callable[[Any], None]) -> Callable[[Any], None]:
    peers.exit_checks.append(backend.util.is_exiting)
    peers.child_listers.append(lambda: running_pids(backend))

    def start(self: Any) -> None:
        default = backend.context._default_context
        method = (
            getattr(self, "_start_method", None)
            or default.get_start_method(allow_none=True)
            or default._default_context.get_start_method()
        )
        protected = settings.installed or tie_all_children or hasattr(self, "_winsafe_options")
        if protected and self._popen is None and not self._closed:
            Launch(backend, self, method).run(stock)
            return
        for end in find_ends(self) if method == "fork" else ():
            end.hand_to(None)
        stock(self)

    return start


def dump(backend: Backend, stock: Callable[..., None]) -> Callable[..., None]:
    def dump(obj: object, file: Any, *args: Any, **kwargs: Any) -> None:
        launch = current()
        if not (launch and launch.backend is backend and launch.dump(stock, obj, file)):
            stock(obj, file, *args, **kwargs)

    return dump
