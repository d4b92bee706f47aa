"""The parent's side of starting a protected process."""

from __future__ import annotations

import io
import operator
import os
import pickle
import sys
import threading
from collections.abc import Callable
from typing import Any

from ..._errors import raise_in_place
from ..._pickling.call import Call
from ..._settings import settings
from ..crash import printing, recorder
from ..watch import exit, parent_death, peers
from ..watch.reach import handed_to
from . import backlog, connection, delivery, popen, starting
from .backend import Backend
from .bootstrap import FIND_PACKAGE, HOME
from .options import Options
from .payload import build_payload

__all__ = ["Launch", "Plan", "dump", "start"]

_BOOTSTRAP = f"{FIND_PACKAGE}from {__package__}.child import spawned\nspawned(plan, place)"

tie_all_children = False  # In a vector-env worker, whatever the env starts must end with it.
_exit_hooked: set[tuple[int, str]] = set()


class Plan:
    """What the child needs to know."""

    def __init__(self, launch: Launch) -> None:
        self.backend, self.name = launch.backend.name, launch.worker.name
        self.awaited = launch.awaited or any(not end.patient for end in launch.ends)
        self.method, self.tied, self.parent_pid = launch.method, launch.tied, os.getpid()
        self.from_main_thread = threading.current_thread() is threading.main_thread()
        self.threads = settings.worker_threads or launch.options.threads
        self.screen = printing.screen()
        self.settings = {**vars(settings), "env_index": None}


class Launch(starting.Start):
    def __init__(self, backend: Backend, process: Any, method: str) -> None:
        options: Options | None = getattr(process, "_winsafe_options", None)
        super().__init__(backend, process, explicit=options is not None)
        self.method, self.options = method, options or Options()
        vars(process).pop("_winsafe_options", None)  # They are for this side, and need not pickle.
        self.awaited = vars(process).pop("_winsafe_awaited", self.options.awaited)
        self.tied = process.daemon or tie_all_children
        if self.options.popen:
            process._Popen, self.tied = self.options.popen, False
        self.plan: Plan | None = None
        # For a fork: what ties this process to its own parent.
        self.recorder, self.from_above = recorder.current, set[int]()
        self._preparation: dict[str, Any] | None = None

    def run(self, start: Callable[[Any], None]) -> None:
        worker = self.worker
        try:
            with self:
                self._fork(start) if self.method == "fork" else start(self.process)
        except BaseException as error:
            if self._clean_up(error):
                raise_in_place(printing.raised(worker, "before it had read its arguments"), error.__context__)
            raise
        worker.ends = worker.ends or self.ends
        known = self.plan and (self.options.popen or popen.is_stock(self.backend, self.process._popen))
        for end in self.ends if known else worker.ends:
            end.hand_to(worker if known else None)
        for end in worker.ends:
            connection.watch(end.far)
        backlog.send_again(self.ends)
        if known:
            self._watch(self.process._popen)
        else:  # Another library's kind of process, such as loky's.
            worker.report.close()

    def _fork(self, start: Callable[[Any], None]) -> None:
        """Nothing is pickled, so we must look for what the child is given."""
        worker = self.worker
        worker.ends = peers.open_ends()
        self.from_above = {end.key for end in worker.ends if end.inherited is not None}
        forkers = [] if worker.daemon else list(self.backend.util._afterfork_registry.values())
        proxies = [each for each in forkers if hasattr(type(each), "_callmethod")]
        handed = handed_to(self.process, {*(end.key for end in worker.ends), *map(id, proxies)})
        self.ends = [end for end in worker.ends if end.key in handed]
        worker.proxies = [each for each in proxies if id(each) in handed]
        self.plan = Plan(self)
        with peers.followed_fork() as worker.forked_at:
            start(self.process)

    def _watch(self, stock_popen: Any) -> None:
        popen.watch(stock_popen, self.worker)
        _hook_exit(self.backend)

    def _clean_up(self, error: BaseException) -> bool:
        """Leave no half-started child behind. Return whether it was the child that failed."""
        half, worker = self.popen, self.worker
        died = isinstance(error, BrokenPipeError) and self.plan is not None
        if died and self.method == "forkserver" and hasattr(half, "sentinel"):  # Else the server itself died.
            half.pid = self.backend.module("forkserver").read_signed(half.sentinel)
        if getattr(half, "pid", None) is None:
            worker.report.close()
            return False
        worker.take()
        self._watch(half)
        if died:
            worker.wait(10)
        half.kill()
        half.wait(10)
        half.close()
        return died

    def dump(self, stock: Callable[..., None], value: Any, file: Any) -> bool:
        """Stand in for the two `reduction.dump` calls that feed a spawned child. Return False for others."""
        if self.popen is None and isinstance(value, dict) and "sys_path" in value:
            self.popen, self._preparation = self.backend.context.get_spawning_popen(), dict(value)
            if self.tied and self.popen is not None and sys.platform == "win32":
                parent_death.tie(self.popen.sentinel)
            return True  # Held back until we know which pipes the process takes along.
        if value is not self.process or self._preparation is None:
            return False
        preparation, self._preparation = self._preparation, None
        starting.share_reducers(self.backend)
        payload = build_payload(self.backend, self.process, self.method, self.options, preparation)
        self.plan = Plan(self)
        # The child cannot import this package yet, so `Inherited` is of no use here.
        place: object = self.worker.report.place
        if sys.platform != "win32" and isinstance(place, int):
            place = Call(operator.methodcaller("detach"), self.backend.reduction.DupFd(place))
        scope = {"home": HOME, "plan": pickle.dumps(self.plan), "place": place}
        head = io.BytesIO()
        stock({**preparation, "winsafe_mp": Call(exec, _BOOTSTRAP, scope)}, head)
        delivery.deliver(self.popen, file, head.getvalue(), payload)
        return True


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
        protected = settings.installed or tie_all_children or hasattr(self, "_winsafe_options")
        if protected and self._popen is None and not self._closed:
            Launch(backend, self, method).run(stock)
        else:
            stock(self)

    return start


def dump(backend: Backend, stock: Callable[..., None]) -> Callable[..., None]:
    def dump(obj: object, file: Any, *args: Any, **kwargs: Any) -> None:
        launch = starting.current()
        if not (isinstance(launch, Launch) and launch.backend is backend and launch.dump(stock, obj, file)):
            stock(obj, file, *args, **kwargs)

    return dump
