"""Learn when a child ends or is stopped, from the object through which multiprocessing learns it."""

from __future__ import annotations

import functools
import multiprocessing.connection
import os
import sys
import threading
from typing import Any

from ..crash import printing
from ..crash.record import Worker
from ..watch import exit, peers
from .backend import Backend

__all__ = ["is_stock", "retire_all", "watch", "worker_of"]


def is_stock(backend: Backend, popen: object) -> bool:
    return type(popen).__module__.startswith(f"{backend.name}.popen_")


def worker_of(process: Any) -> Worker:
    """Return the record of a process that was started through our own classes."""
    worker: Worker = process._popen._winsafe_worker
    return worker


def watch(popen: Any, worker: Worker) -> None:
    popen._winsafe_worker, popen._winsafe_reaping = worker, threading.RLock()
    popen.__class__ = _watched(type(popen))  # type: ignore[arg-type]
    worker.started(popen.pid, popen._winsafe_poll, printing.on_end)


def retire_all(backend: Backend) -> None:
    """At exit, keep `join()` working for a `__del__` that runs after the backend's globals are wiped."""
    for process in list(backend.process._dangling):
        if isinstance(process._popen, _Watched) and process._popen.returncode is not None:
            vars(process).update(join=lambda timeout=None: None, is_alive=lambda: False)


@functools.cache
def _watched(stock: type) -> type:
    return type(stock.__name__, (_Watched, stock), {"__module__": __name__})


class _Watched:
    _winsafe_worker: Worker
    _winsafe_reaping: Any
    sentinel: int
    returncode: int | None

    def _winsafe_note(self, code: int | None) -> int | None:
        if code is not None:
            self._winsafe_worker.ended(code)
            # Its work is done, and a late `join()` must not need this module, which may be gone by then.
            vars(self).update(poll=lambda *_: code, wait=lambda timeout=None: code)
            vars(self).update(terminate=lambda: None, kill=lambda: None)
        return code

    def _winsafe_poll(self) -> None:
        # If another thread is in `join()`, the exit status is for it to collect: it can be read only once.
        if self._winsafe_reaping.acquire(blocking=False):
            try:
                self.poll()
            finally:
                self._winsafe_reaping.release()

    def poll(self, *flag: int) -> int | None:
        if sys.platform != "win32" and flag and flag[0] != os.WNOHANG:
            with self._winsafe_reaping:
                return self._winsafe_note(super().poll(*flag))  # type: ignore[misc]
        return self._winsafe_note(super().poll(*flag))  # type: ignore[misc]

    def wait(self, timeout: float | None = None) -> int | None:
        if timeout is None and peers.exiting():
            join = exit.ExitJoin()
            while self.wait(peers.TICK) is None and self.poll() is None:
                join.tick()
        return self._winsafe_note(super().wait(timeout))  # type: ignore[misc]

    def _winsafe_stopping(self) -> None:
        self._winsafe_poll()
        worker = self._winsafe_worker
        if worker.exitcode is None and not worker.stopped:
            # A sentinel fires a moment before the exit status can be had. That death is not our doing.
            if multiprocessing.connection.wait([self.sentinel], 0):
                worker.wait(0.2)
            worker.report.refresh()
        if worker.exitcode is None:
            worker.stopping(at_exit=peers.exiting())

    def terminate(self) -> None:
        self._winsafe_stopping()
        super().terminate()  # type: ignore[misc]

    def kill(self) -> None:
        self._winsafe_stopping()
        super().kill()  # type: ignore[misc]
