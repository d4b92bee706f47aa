"""The one background thread of a process. It runs only while it has something to do.

In a child it sleeps until the parent asks something or ends, so an idle worker costs no processor time.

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

from . import forks, log
from .wake_up import WakeUp, wake

if sys.platform == "win32":
    pass

PERIOD = 0.2

_AWAKE_SECONDS = 10.0

_actions: dict[Callable[[], object], bool] = {}  # Each with whether it keeps the thread awake.
_lock = _thread.RLock()  # type: ignore[attr-defined, unused-ignore]
own_threads: set[int] = set()  # The ids of this package's threads that `threading` does not know.
_running: _Thread | None = None
_wake_up: WakeUp | None = None
_due = _awake_until = 0.0


def each_tick(action: Callable[[], object]) -> None:
    """Call `action` five times a second, from the background thread. A forked child starts with none."""
    _add(action, keeps_awake=True)


def when_awake(action: Callable[[], object]) -> None:
    """Call `action` whenever the thread is awake. Only a child that its parent can wake ever sleeps."""
    _add(action, keeps_awake=False)


def _add(action: Callable[[], object], *, keeps_awake: bool) -> None:
    _actions[action] = keeps_awake
    if _thread.get_ident() in own_threads:
        return  # The thread is awake, and must not wait for `_lock`: a fork holds that until it has stopped.
    if _running is None:
        _start()
    if wake_up := _wake_up:
        wake(wake_up.address)


def stop_calling(action: Callable[[], object]) -> None:
    _actions.pop(action, None)


def sleep_until_woken(parent_pid: int) -> str:
    """In a child: return the address at which the parent wakes the thread, or "" if it cannot sleep."""
    global _wake_up
    try:
        _wake_up = WakeUp(parent_pid)
    except OSError as error:
        log.debug(f"this worker looks for its parent's questions five times a second: {error}")
    return _wake_up.address if _wake_up else ""


def stay_awake() -> None:
    global _awake_until
    _awake_until = time.monotonic() + _AWAKE_SECONDS


def is_asked() -> bool:
    """Has `stay_awake` been called in the last few seconds?"""
    return time.monotonic() < _awake_until


def is_running() -> bool:
    return _running is not None


def _start() -> None:
    global _running
    with _lock:
        if _running is None and _actions:
            try:
                _running = _Thread()
            except RuntimeError as error:  # The interpreter is exiting, or the system has no thread to spare.
                log.debug(f"no background thread: {error}")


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
        own_threads.add(_thread.get_ident())
        self._begun.release()
        try:
            while self._sleep():
                _due = time.monotonic() + PERIOD
                for action in list(_actions):
                    try:
                        action()
                    except Exception as error:
                        stop_calling(action)
                        log.warning(f"{action} failed, and is not called again: {error!r}")
                if not _actions and self._retire():
                    return
        finally:
            own_threads.discard(_thread.get_ident())
            self._done.release()

    def _sleep(self) -> bool:
        """Return False if the thread is to stop."""
        global _wake_up
        if (wake_up := _wake_up) and not (is_asked() or any(list(_actions.values()))):
            if not wake_up.wait():
                _wake_up = None
            return not self._stop.acquire(blocking=False)
        return not self._stop.acquire(timeout=max(_due - time.monotonic(), 0.01))

    def _retire(self) -> bool:
        """Return whether the thread may end, which it may not if an action has just been added."""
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
        if wake_up := _wake_up:
            wake(wake_up.address)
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
    global _lock, _wake_up
    if _wake_up:
        _wake_up.close_after_fork()
    _lock, _wake_up = type(_lock)(), None
    _actions.clear()


forks.at_fork(
    forks.ForkStage.BACKGROUND_THREAD, before=_before_fork, in_parent=_after_fork, in_child=_in_child
)
