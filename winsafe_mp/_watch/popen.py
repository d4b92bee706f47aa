"""Learn when a child ends or is stopped, by wrapping multiprocessing's `Popen` object for it."""

from __future__ import annotations

import contextlib
import functools
import multiprocessing.connection
import os
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from .._base import log
from .._base.backend import Backend
from .._base.background import background
from .._base.errors import SettingsLost
from .._base.stack import callers, module_of
from .._base.this_process import this_process
from .._crash import ctrl_c, printing
from .._crash.record import Worker
from .._crash.starting import is_starting_like_fork, wait_from_ready
from . import backlog, connection
from .backlog import send_again
from .ends import TICK, End
from .holders import hand_to
from .join import Join
from .late_exit import hook_into_exit

_OWNERS_OF_WORKERS = (
    *("multiprocessing.pool", "multiprocess.pool", "concurrent.futures.process"),
    *("winsafe_mp._vector.", "winsafe_mp._processes.teardown"),
)


def is_stock(backend: Backend, popen: object) -> bool:
    """Is `popen` of one of the backend's own `Popen` classes, or of a subclass, such as PyInstaller's?"""
    return any(each.__module__.startswith(f"{backend.name}.popen_") for each in type(popen).__mro__)


def worker_of(process: Any) -> Worker:
    """Return the `Worker` object of a process that we watch. Raises `AttributeError` for any other."""
    worker: Worker = process._popen._winsafe_worker
    return worker


def watch(backend: Backend, popen: Any, worker: Worker) -> None:
    """Give the stock object of a running child our `poll`, `wait` and `terminate`, by changing its class."""
    popen._winsafe_worker, popen._winsafe_reaping = worker, threading.RLock()
    popen.__class__ = _watched(type(popen))  # type: ignore[arg-type]
    worker.started(popen)
    printing.follow_workers()
    hook_into_exit(backend, os.getpid())


@functools.cache
def _watched(stock: type) -> type:
    return type(stock.__name__, (_WatchedPopen, stock), {"__module__": __name__})


class _WatchedPopen:
    _winsafe_worker: Worker
    _winsafe_reaping: Any
    pid: int
    sentinel: int
    returncode: int | None

    def _winsafe_note(self, code: int | None, *, joined: bool = False) -> int | None:
        """Pass an exit code, if there is one yet, to the child's `Worker` object. Return the code."""
        worker = self._winsafe_worker
        if code is not None and (worker.exitcode is None or joined):
            printing.ended(worker, code, joined=joined)
        return code

    def collect(self) -> None:
        """Learn the exit code, and leave it there for the program, which may call `os.wait`."""
        if sys.platform != "win32" and hasattr(os, "waitid"):
            with suppress(ChildProcessError):  # It is a fork server's child, or has been collected.
                if end := os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                    self._winsafe_note(end.si_status if end.si_code == os.CLD_EXITED else -end.si_status)
                return
        elif (
            sys.platform != "win32"
            and threading.get_ident() in background.thread_ids
            and not self._winsafe_worker.report.dumps
        ):
            return  # macOS before Python 3.13 cannot leave it there, so ask only in a wait or after a crash.
        self.poll()

    def poll(self, *flag: int) -> int | None:
        # An exit status can be read only once, so a thread that came second would take the child to be alive.
        blocking = sys.platform != "win32" and bool(flag) and flag[0] != os.WNOHANG
        if not self._winsafe_reaping.acquire(timeout=-1 if blocking else TICK / 2):
            return self.returncode
        try:
            return self._winsafe_note(super().poll(*flag))  # type: ignore[misc]
        finally:
            self._winsafe_reaping.release()

    def wait(self, timeout: float | None = None) -> int | None:
        stock_wait = super().wait  # type: ignore[misc]
        try:
            if timeout is not None:
                wait_from_ready([self._winsafe_worker], lambda each: stock_wait(each) is not None, timeout)
            elif stock_wait(TICK) is None:
                self._winsafe_join()
        except KeyboardInterrupt:
            ctrl_c.note_interrupt()
            raise
        worker, code = self._winsafe_worker, self._winsafe_note(self.returncode, joined=timeout != 0)
        is_refused = code and not worker.raised and f".{SettingsLost.__name__}: " in worker.traceback
        if is_refused and timeout != 0 and _is_programs_call():
            raise printing.raised(worker, "as it started")  # `start()` could not wait to learn that.
        return code

    def _winsafe_join(self) -> None:
        stock_wait = super().wait  # type: ignore[misc]
        with contextlib.closing(Join(self._winsafe_worker)) as join:
            # Poll as well, since the child's own forks can keep its sentinel from firing.
            while stock_wait(0 if join.unread else TICK) is None and self.poll() is None:
                if multiprocessing.connection.wait([self.sentinel], 0):
                    stock_wait(None)  # It has no exit code if the program has collected it by itself.
                    break
                join.tick()
                backlog.take(join.unread)
            backlog.finish(join.unread)

    def _winsafe_stopping(self) -> None:
        """Note that this process ends the worker, so that its exit code is not taken for a failure."""
        worker = self._winsafe_worker
        worker.refresh()
        # A sentinel fires just before the exit status is ready. Such a death is not from this call.
        if (
            worker.exitcode is None
            and not worker.stopped
            and multiprocessing.connection.wait([self.sentinel], 0)
        ):
            worker.wait(0.2)
        if (
            is_starting_like_fork(worker)
            and _is_programs_call()
            and log.is_first_time("ended while starting")
        ):
            log.tell(
                f"warning: {worker.label()} was ended before it had begun to run. A fork begins at once, but "
                "this worker first imports your code. To allow for that, wait with join(timeout), "
                "poll(timeout) or get(timeout=...), whose limit begins when the worker is ready."
            )
        if worker.exitcode is None:
            worker.stopping(at_exit=this_process.is_exiting)

    def terminate(self) -> None:
        self._winsafe_stopping()
        super().terminate()  # type: ignore[misc]

    def kill(self) -> None:
        self._winsafe_stopping()
        super().kill()  # type: ignore[misc]

    def interrupt(self) -> None:
        self._winsafe_stopping()
        super().interrupt()  # type: ignore[misc]


def _is_programs_call() -> bool:
    """Is the caller neither the exit nor a pool or the like, which stop and join workers in any case?"""
    is_routine = any(module_of(each).startswith(_OWNERS_OF_WORKERS) for each in callers())
    return not (is_routine or this_process.is_exiting)


def records_of(processes: Iterable[Any]) -> dict[int, Worker]:
    """Map each index to its process's `Worker`. One started before `install()`, or never, has none."""
    records = {}
    for index, process in enumerate(processes):
        with suppress(AttributeError):
            records[index] = worker_of(process)
    return records


def hand_ends(ends: list[End], worker: Worker, *, is_watched: bool = True) -> None:
    """Note that `worker` has been given these pipe ends and locks, and watch the waits for it."""
    for end in ends:
        hand_to(end, worker) if is_watched else end.mark_unwatched()
    for end in worker.ends:
        connection.watch(end.far)
    send_again(ends)
