"""The one background thread of a process. It runs only while it has something to do.

`threading` does not know it, so nothing lists or joins it. It takes no signal, and it is stopped
around a fork, so that the child inherits no lock from it and Python has no thread to warn about.
"""

from __future__ import annotations

import _thread
import os
import signal
import sys
import time
from collections.abc import Callable

from .. import _log

__all__ = ["PERIOD", "each_tick", "stop_calling", "thread_id"]

PERIOD = 0.2

_actions: dict[Callable[[], object], None] = {}
_lock = _thread.RLock()  # type: ignore[attr-defined, unused-ignore]
_running: _Thread | None = None
_due = 0.0


def each_tick(action: Callable[[], object]) -> None:
    """Call `action` five times a second, from the background thread. A forked child starts with none."""
    _actions[action] = None
    if _running is None:
        _start()


def stop_calling(action: Callable[[], object]) -> None:
    _actions.pop(action, None)


def thread_id() -> int | None:
    return _running.ident if _running else None


def _start() -> None:
    global _running
    with _lock:
        if _running is None and _actions:
            try:
                _running = _Thread()
            except RuntimeError as error:  # The interpreter is exiting, or the system has no thread to spare.
                _log.debug(f"no background thread: {error}")


class _Thread:
    def __init__(self) -> None:
        self._begun, self._stop, self._done = locks = [_thread.allocate_lock() for _ in range(3)]
        for lock in locks:
            lock.acquire()
        self._native_id = 0
        if sys.platform == "win32":
            self.ident = _thread.start_new_thread(self._run, ())
        else:
            before = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # A thread inherits it.
            try:
                self.ident = _thread.start_new_thread(self._run, ())
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, before)
        # `faulthandler` can crash on a thread that has not begun to run, and then gives no stack at all.
        self._begun.acquire(timeout=2)

    def _run(self) -> None:
        global _due
        self._native_id = _thread.get_native_id()
        self._begun.release()
        try:
            while not self._stop.acquire(timeout=max(_due - time.monotonic(), 0.01)):
                _due = time.monotonic() + PERIOD
                for action in list(_actions):
                    try:
                        action()
                    except Exception as error:
                        stop_calling(action)
                        _log.warning(f"{action} failed, and is not called again: {error!r}")
                if not _actions and self._retire():
                    return
        finally:
            self._done.release()

    def _retire(self) -> bool:
        global _running
        if not _lock.acquire(blocking=False):
            return False
        _running = None  # First, so that an action which is added just now is seen here or starts a thread.
        _running = self if _actions else None
        retired = _running is None
        _lock.release()
        return retired

    def stop(self) -> None:
        self._stop.release()
        deadline = time.monotonic() + 2
        self._done.acquire(timeout=2)
        while os.path.exists(f"/proc/self/task/{self._native_id}") and time.monotonic() < deadline:
            time.sleep(0.0001)


def _before_fork() -> None:
    global _running
    _lock.acquire()
    if _running:
        _running.stop()
        _running = None


def _after_fork() -> None:
    _start()
    _lock.release()


def _in_child() -> None:
    global _lock
    _lock = type(_lock)()
    _actions.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
