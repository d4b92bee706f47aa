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

_PERIOD = 0.2

_AWAKE_SECONDS = 10.0


class _Background:
    """What the thread has to do, and whether it runs.

    Attributes:
        actions: Each with whether it keeps the thread awake.
        thread_ids: Those of the thread, and of an earlier one that is just ending.
        wake_up: In a child whose thread may sleep, the means to wake it.
        due: When the actions are to be called next.
    """

    def __init__(self) -> None:
        self.actions: dict[Callable[[], object], bool] = {}
        self.thread_ids: set[int] = set()
        self.wake_up: WakeUp | None = None
        self.due = self._awake_until = 0.0
        self._lock = _thread.RLock()  # type: ignore[attr-defined, unused-ignore]
        self._running: _Thread | None = None

    def each_tick(self, action: Callable[[], object]) -> None:
        """Call `action` five times a second, from the background thread. A forked child starts with none."""
        self._add(action, keeps_awake=True)

    def when_awake(self, action: Callable[[], object]) -> None:
        """Call `action` whenever the thread is awake. Only a child that its parent can wake ever sleeps."""
        self._add(action, keeps_awake=False)

    def _add(self, action: Callable[[], object], *, keeps_awake: bool) -> None:
        self.actions[action] = keeps_awake
        if _thread.get_ident() in self.thread_ids:
            return  # This is the background thread. It must not take the lock: a fork holds that to stop it.
        if self._running is None:
            self._start()
        if wake_up := self.wake_up:
            wake(wake_up.address)

    def stop_calling(self, action: Callable[[], object]) -> None:
        self.actions.pop(action, None)

    def sleep_until_woken(self, parent_pid: int) -> str:
        """In a child: return the address at which the parent wakes the thread, or "" if it cannot sleep."""
        try:
            self.wake_up = WakeUp(parent_pid)
        except OSError as error:
            log.debug(f"this worker looks for its parent's questions five times a second: {error}")
        return self.wake_up.address if self.wake_up else ""

    def stay_awake(self) -> None:
        self._awake_until = time.monotonic() + _AWAKE_SECONDS

    def is_asked(self) -> bool:
        """Has `stay_awake` been called in the last few seconds?"""
        return time.monotonic() < self._awake_until

    def is_running(self) -> bool:
        return self._running is not None

    def _start(self) -> None:
        with self._lock:
            if self._running is None and self.actions:
                try:
                    self._running = _Thread()
                except RuntimeError as error:  # Python is exiting, or the system has no thread to spare.
                    log.debug(f"no background thread: {error}")

    def lets_end(self, thread: _Thread) -> bool:
        """May `thread` end, now that it has nothing to do? Not if an action has just been added."""
        if not self._lock.acquire(blocking=False):
            return False
        self._running = None  # Cleared first, so an action added meanwhile is seen below or starts a thread.
        self._running = thread if self.actions else None
        may_end = self._running is None
        self._lock.release()
        return may_end

    def before_fork(self) -> None:
        self._lock.acquire()
        if self._running:
            self._running.stop()
            self._running = None

    def after_fork(self) -> None:
        self._start()
        self._lock.release()

    def in_forked_child(self) -> None:
        if self.wake_up:
            self.wake_up.close_after_fork()
        self._lock, self.wake_up = type(self._lock)(), None
        self.actions.clear()


class _Thread:
    def __init__(self) -> None:
        self._begun, self._stop, self._done = locks = [_thread.allocate_lock() for _ in range(3)]
        for lock in locks:
            lock.acquire()
        self._native_id = 0
        if sys.platform == "win32":
            _thread.start_new_thread(self._run, ())
        else:
            before = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # A thread inherits it.
            try:
                _thread.start_new_thread(self._run, ())
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, before)
        # `faulthandler` can crash on a thread that has not begun to run, and then gives no stack at all.
        self._begun.acquire(timeout=2)

    def _run(self) -> None:
        self._native_id = _thread.get_native_id()
        background.thread_ids.add(_thread.get_ident())
        self._begun.release()
        try:
            while self._sleep():
                background.due = time.monotonic() + _PERIOD
                for action in list(background.actions):
                    try:
                        action()
                    except Exception as error:
                        background.stop_calling(action)
                        log.warning(f"{action} failed, and is not called again: {error!r}")
                if not background.actions and background.lets_end(self):
                    return
        finally:
            background.thread_ids.discard(_thread.get_ident())
            self._done.release()

    def _sleep(self) -> bool:
        """Return False if the thread is to stop."""
        is_needed = background.is_asked() or any(list(background.actions.values()))
        if (wake_up := background.wake_up) and not is_needed:
            if not wake_up.wait():
                background.wake_up = None
            return not self._stop.acquire(blocking=False)
        return not self._stop.acquire(timeout=max(background.due - time.monotonic(), 0.01))

    def stop(self) -> None:
        self._stop.release()
        if wake_up := background.wake_up:
            wake(wake_up.address)
        deadline = time.monotonic() + 2
        self._done.acquire(timeout=2)
        while os.path.exists(f"/proc/self/task/{self._native_id}") and time.monotonic() < deadline:
            time.sleep(0.0001)


background = _Background()
forks.at_fork(
    forks.ForkStage.BACKGROUND_THREAD,
    before=background.before_fork,
    in_parent=background.after_fork,
    in_child=background.in_forked_child,
)
