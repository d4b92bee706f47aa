"""Bring a signal to its handler, and keep the timer behind `signal.alarm`.

A process that handles a signal has a named event for it, and a thread waits for those events and for the
timer. Python then calls the handler as it calls that of any real signal, between two steps of the main
thread. For that, all our signals travel as SIGTERM, which Windows itself never sends.
"""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import _signal  # type: ignore[import-not-found]
import _thread
import atexit
import ctypes
import enum
import math
import os
import signal
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Any, NoReturn

from .._base import log
from .._base.stack import callers, module_of
from .._base.this_process import this_process
from .._base.threads import top_frames
from .._base.timer import Timer
from .._win32 import win_events
from . import notices

_CARRIER = signal.SIGTERM
_LATE = 0.02  # Seconds after which a timer that our thread has not seen to is reported by Windows itself.
_TO_BEGIN, _TO_UNWIND = 0.5, 2.0  # Seconds without work in which the main thread must react to SIGTERM.
_MOST_ROUNDS = 20  # While the process is working, it gets so many times as long.


class Signal(enum.IntEnum):
    """The signals that Windows lacks, with the numbers that they have on Linux."""

    SIGHUP = 1
    SIGKILL = 9
    SIGUSR1 = 10
    SIGUSR2 = 12
    SIGALRM = 14


AnySignal = Signal | signal.Signals  # Windows has SIGTERM, but brings it to no handler.

handlers: dict[AnySignal, Any] = this_process.unix_handlers  # Without those that have the default action.


def event_of(pid: int, number: AnySignal) -> int:
    return win_events.create_event(manual_reset=False, name=f"winsafe_mp-{number.name}-{pid}")


class _Listener:
    """The thread that waits for signals and for the timer, and the signals that have yet to be handled."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._events: dict[AnySignal, int] = {}
        self._notices: dict[AnySignal, object] = {}
        self._pending: deque[AnySignal] = deque()
        self._due, self._interval = math.inf, 0.0
        self._native_timer = 0
        self._changed = 0  # An event that has the thread look at the timer and at `_events` again.
        self._thread: threading.Thread | None = None
        self._turn = threading.RLock()  # Keeps the main thread waiting while ours runs a handler.
        self._raised: list[BaseException] = []  # By that handler, for the main thread to raise.

    def may_set_handlers(self) -> bool:
        return threading.current_thread() in (threading.main_thread(), self._thread)

    def set_handler(self, number: AnySignal, handler: object) -> None:
        if handler == signal.SIG_DFL:
            self._notices.pop(number, None)
            handlers.pop(number, None)
            return
        if not self._events:
            _signal.signal(int(_CARRIER), self._run_handlers)
        handlers[number] = handler
        if number not in self._events:
            self._events[number] = event_of(os.getpid(), number)
            self._wake()
        if number not in self._notices:
            self._notices[number] = notices.post(number.name)

    def _wake(self) -> None:
        with self._lock:
            if not self._changed:
                self._changed = win_events.create_event(manual_reset=False)
                self._thread = threading.Thread(target=self._listen, name="winsafe_mp signals", daemon=True)
                self._thread.start()
        win_events.set_event(self._changed)

    def timer(self) -> tuple[float, float]:
        due = self._due
        return 0.0 if due == math.inf else max(due - time.perf_counter(), 1e-6), self._interval

    def set_timer(self, seconds: float, interval: float) -> tuple[float, float]:
        with self._lock:
            before = self.timer()
            self._due, self._interval = (
                (time.perf_counter() + seconds, interval) if seconds else (math.inf, 0.0)
            )
            with suppress(ValueError):  # The code that the old timer guarded has ended.
                self._pending.remove(Signal.SIGALRM)
            self._set_native_timer(seconds, interval)
        if seconds:
            self._wake()
        return before

    def _set_native_timer(self, seconds: float, interval: float) -> None:
        """While native code keeps the GIL, our thread cannot run until the guarded code may have ended."""
        old, self._native_timer = self._native_timer, 0
        if old:
            win_events.cancel_timer(old)
        if seconds:
            tell_python = ctypes.pythonapi.PyErr_SetInterruptEx  # It needs no GIL.
            period = interval and max(interval, _LATE)
            self._native_timer = win_events.start_timer(tell_python, _CARRIER, seconds + _LATE, period)

    def stop(self) -> None:
        """Soon no handler can run. Let senders end this process, and keep Windows from calling into it."""
        self._notices.clear()
        self._set_native_timer(0, 0)

    def _listen(self) -> None:
        while True:
            events, left = dict(self._events), _LATE if self._pending else self.timer()[0]
            milliseconds = math.ceil(min(left or 3600, 3600) * 1000)
            if index := win_events.wait_any([self._changed, *events.values()], milliseconds):
                self.deliver(number := [*events][index - 1])
                if number is signal.SIGTERM and not _soon(self._has_taken_sigterm, _TO_BEGIN):
                    self._handle_sigterm_here()
            elif index is None and self._pending:  # Not at once: the main thread has just put it off.
                _thread.interrupt_main(_CARRIER)
            self._look_at_timer()

    def _has_taken_sigterm(self) -> bool:
        if is_pending := signal.SIGTERM in self._pending:
            _thread.interrupt_main(_CARRIER)
        return not is_pending

    def _look_at_timer(self) -> None:
        with self._lock:
            if (now := time.perf_counter()) >= self._due:
                self._due = max(self._due + self._interval, now) if self._interval else math.inf
                self.deliver(Signal.SIGALRM)

    def deliver(self, number: AnySignal) -> None:
        if number not in handlers:
            log.tell(f"this process is ended by {number.name}, for which it has no handler")
            os._exit(number)
        if number not in self._pending:
            self._pending.append(number)
        _thread.interrupt_main(_CARRIER)

    def _run_handlers(self, carrier: int, frame: FrameType | None) -> None:
        self._look_at_timer()
        with self._turn:
            if self._raised:
                raise self._raised.pop()
            if self._pending and _must_wait(frame, is_alarm=Signal.SIGALRM in self._pending):
                return self._wake()  # Our thread will interrupt again.
            try:
                number = self._pending.popleft()
            except IndexError:
                return
        try:
            _call_handler(number, frame)
        finally:
            if self._pending:
                _thread.interrupt_main(_CARRIER)

    def _handle_sigterm_here(self) -> None:
        """The main thread is in a call that Windows does not interrupt, and the sender may be waiting."""
        frame = top_frames().get(threading.main_thread().ident or 0)
        with self._turn:
            try:
                self._pending.remove(signal.SIGTERM)
            except ValueError:  # The main thread has just taken it.
                return
            try:
                return _call_handler(signal.SIGTERM, frame)
            except BaseException as error:
                self._raised.append(error)
                _thread.interrupt_main(_CARRIER)
        # Most waits also end at the event for Ctrl-C. They would fail if there were no error to raise.
        win_events.set_event(ctypes.pythonapi._PyOS_SigintEvent())
        if not _soon(lambda: not self._raised, _TO_UNWIND):
            with self._turn:
                for each in self._raised:
                    self.stop()
                    _exit_here(each, frame)


def _must_wait(frame: FrameType | None, *, is_alarm: bool) -> bool:
    """Is the main thread in what is one step on Linux: the read of a message, or the call of `alarm`?"""
    ours = {each.f_code.co_name for each in callers(frame) if module_of(each).startswith("winsafe_mp._unix")}
    is_reading = "read_whole" in ours and "_await_message" not in ours
    return is_reading or (is_alarm and not ours.isdisjoint(("alarm", "setitimer", "__getattr__")))


def _call_handler(number: AnySignal, frame: FrameType | None) -> None:
    if callable(handler := handlers.get(number)):
        handler(int(number), frame)


def _soon(is_done: Callable[[], bool], seconds: float) -> bool:
    """Wait for `is_done`. Give up once this process has done next to no work for `seconds`."""
    for _ in range(_MOST_ROUNDS):
        used, timer = time.process_time(), Timer(seconds)
        while not (is_done() or timer.expired()):
            time.sleep(0.01)
        if is_done() or time.process_time() - used < seconds / 5:
            break
    return is_done()


def _exit_here(error: BaseException, frame: FrameType | None) -> NoReturn:
    """End the process as `error` would have, if the main thread could have raised it."""
    code = error.code if isinstance(error, SystemExit) else "".join(traceback.format_exception(error))
    try:
        if not isinstance(code, int | None):
            log.to_stderr(str(code))
        log.tell(
            "the handler of SIGTERM has run, but the main thread is in a call that Windows cannot interrupt. "
            "So this process ends without that thread's `except` and `finally` blocks. To have them run, "
            f"wait in a loop with a short timeout here:\n{''.join(traceback.format_stack(frame, 4))}"
        )
        atexit._run_exitfuncs()
        print(end="", flush=True)
    finally:
        os._exit(code or 0 if isinstance(code, int | None) else 1)


listener = _Listener()
this_process.has_unix_alarm = lambda: listener.timer()[0]
atexit.register(listener.stop)
