"""The signals that Windows lacks, and the timer behind `signal.alarm`.

A process that handles one has a named event for it. A thread waits for those events and for the timer, and
has the main thread call the handler between two steps of Python code, as a real signal does.
"""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import _winapi
import ctypes
import enum
import math
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from .. import _win32
from .._base import log
from .._base.machine import is_running
from .._base.own_code import is_called_by_own_code
from .._base.this_process import this_process
from .._crash.children import is_starting
from .._win32 import win_events

ITIMER_REAL = 0

_SLICE = 0.02  # Seconds. While a handler is set, the main thread sleeps no longer at a time.
_EVENT_MODIFY_STATE = 2


class Signal(enum.IntEnum):
    """The signals that Windows lacks, with the numbers that they have on Linux."""

    SIGHUP = 1
    SIGKILL = 9
    SIGUSR1 = 10
    SIGUSR2 = 12
    SIGALRM = 14


AnySignal = Signal | signal.Signals  # Windows has SIGTERM, but only `killpg` can bring it to a handler.

_handlers: dict[AnySignal, Any] = this_process.unix_handlers  # Without those that have the default action.
_events: dict[AnySignal, int] = {}


def _event_name(pid: int, number: AnySignal) -> str:
    return f"winsafe_mp-{number.name}-{pid}"


class _Listener:
    """The thread that waits for signals and for the timer, and the signals that it has yet to deliver."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._pending: deque[AnySignal] = deque()
        self._due, self._interval = math.inf, 0.0
        self._changed = 0  # An event that has the thread look at the timer and at `_events` again.

    def wake(self) -> None:
        with self._lock:
            if not self._changed:
                self._changed = win_events.create_event(manual_reset=False)
                threading.Thread(target=self._listen, name="winsafe_mp signals", daemon=True).start()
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
        if seconds:
            self.wake()
        return before

    def _listen(self) -> None:
        while True:
            events, left = dict(_events), self.timer()[0]
            milliseconds = math.ceil(min(left or 3600, 3600) * 1000)
            if index := win_events.wait_any([self._changed, *events.values()], milliseconds):
                self.deliver([*events][index - 1])
            with self._lock:
                if (now := time.perf_counter()) >= self._due:
                    self._due = max(self._due + self._interval, now) if self._interval else math.inf
                    self.deliver(Signal.SIGALRM)

    def deliver(self, number: AnySignal) -> None:
        if number not in _handlers:
            log.tell(f"this process is ended by {number.name}, for which it has no handler")
            os._exit(number)
        if number not in self._pending:
            self._pending.append(number)
            # Have the main thread run `__bool__`, through a C function that lets the handler's error out.
            ctypes.pythonapi.Py_AddPendingCall(ctypes.pythonapi.PyObject_IsTrue, ctypes.py_object(self))

    def __bool__(self) -> bool:
        number = self._pending.popleft()
        if callable(handler := _handlers.get(number)):
            handler(int(number), sys._getframe(1))
        return False


_listener = _Listener()
this_process.has_unix_alarm = lambda: _listener.timer()[0]


def setitimer(which: int, seconds: float, interval: float = 0.0, /) -> tuple[float, float]:
    getitimer(which)
    if seconds < 0 or interval < 0:
        raise OSError(22, "A timer cannot be negative")
    return _listener.set_timer(seconds, interval)


def getitimer(which: int, /) -> tuple[float, float]:
    if which != ITIMER_REAL:
        raise OSError("Windows has no timer for processor time. Use signal.ITIMER_REAL.")
    return _listener.timer()


def alarm(seconds: int, /) -> int:
    left = setitimer(ITIMER_REAL, range(seconds).stop)[0]  # `range` refuses a float, as `alarm` does.
    return max(round(left), 1) if left else 0


def as_ours(number: object) -> Signal | None:
    """Return `number` as a `Signal`, or None. The program may give a bare int, except 1 (Ctrl-Break)."""
    is_bare = isinstance(number, int) and number in (9, 10, 12, 14)
    is_ours = type(number) is Signal or (is_bare and is_called_by_own_code("subprocess", "signal"))
    return Signal(number) if is_ours else None  # type: ignore[arg-type]


def add_members(kind: type) -> None:
    type.__setattr__(kind, "_missing_", classmethod(_find_member))


def _find_member(kind: type[signal.Signals], number: object) -> signal.Signals | None:
    """Serve as `_missing_`, for the `signal.Signals(number).name` of a handler."""
    if number not in list(Signal) or not is_called_by_own_code("enum"):
        return None
    ours = Signal(number)  # type: ignore[arg-type]
    member = int.__new__(kind, ours)
    vars(member).update(_name_=ours.name, _value_=ours.value)
    return member


def set_handler(stock: Callable[..., Any]) -> Callable[..., Any]:
    def set_handler(signalnum: Any, handler: Any) -> Any:
        if (number := as_ours(signalnum)) is None:
            before = stock(signalnum, handler)
            if signalnum == signal.SIGTERM:
                _note_handler(signal.SIGTERM, handler)
            return before
        if threading.current_thread() is not threading.main_thread():
            raise ValueError("signal only works in main thread of the main interpreter")
        if number is Signal.SIGKILL:
            raise OSError(22, "SIGKILL cannot be handled")
        if not callable(handler) and handler not in (signal.SIG_DFL, signal.SIG_IGN):
            raise TypeError("signal handler must be signal.SIG_IGN, signal.SIG_DFL, or a callable object")
        before = _handlers.get(number, signal.SIG_DFL)
        _note_handler(number, handler)
        return before

    return set_handler


def _note_handler(number: AnySignal, handler: object) -> None:
    if handler == signal.SIG_DFL:
        _handlers.pop(number, None)
        return
    _handlers[number] = handler
    if number not in _events:
        _events[number] = win_events.create_event(manual_reset=False, name=_event_name(os.getpid(), number))
        _listener.wake()


def get_handler(stock: Callable[..., Any]) -> Callable[..., Any]:
    def getsignal(signalnum: Any) -> Any:
        number = as_ours(signalnum)
        return stock(signalnum) if number is None else _handlers.get(number, signal.SIG_DFL)

    return getsignal


def kill(stock: Callable[[int, int], None]) -> Callable[[int, int], None]:
    def kill(pid: int, sent: int, /) -> None:
        number = as_ours(sent)
        only_asks = type(sent) is int and sent == 0 and is_called_by_own_code()  # Windows would send Ctrl-C.
        if number is None and not only_asks:
            return stock(pid, sent)
        if pid <= 0:
            raise OSError(22, "To signal a group of processes on Windows, use os.killpg()")
        if not is_running(pid):
            raise ProcessLookupError(3, "No such process")
        if number is not None and not send_to_handler(pid, number):
            stock(pid, signal.SIGTERM if number is Signal.SIGHUP else number)  # It ends with that exit code.
        return None

    return kill


def send_to_handler(pid: int, number: AnySignal) -> bool:
    """Deliver the signal to the handler of process `pid`. Return False if it has none."""
    if pid == os.getpid() and number in _handlers:
        _listener.deliver(number)
        return True
    if number in _handlers and is_starting(pid):  # A starting child will get our handler, and this event.
        win_events.set_event(win_events.create_event(manual_reset=False, name=_event_name(pid, number)))
        return True
    try:
        event = _win32.call("OpenEventW", _EVENT_MODIFY_STATE, False, _event_name(pid, number))
    except FileNotFoundError:
        return False
    win_events.set_event(event)
    _winapi.CloseHandle(event)
    return True


def raise_signal(stock: Callable[[int], None]) -> Callable[[int], None]:
    return lambda sent: stock(sent) if (number := as_ours(sent)) is None else os.kill(os.getpid(), number)


def send_signal(stock: Callable[[Any, int], None]) -> Callable[[Any, int], None]:
    def send_signal(self: Any, sig: int) -> None:
        if (number := as_ours(sig)) is None:
            stock(self, sig)
        elif not hasattr(self, "poll") or self.poll() is None:  # It is a `Popen`, or a process of psutil's.
            os.kill(self.pid, number)

    return send_signal


def sleep(stock: Callable[[float], None]) -> Callable[[float], None]:
    handlers, clock, main = _handlers, time.perf_counter, threading.main_thread().ident

    def sleep(seconds: float, /) -> None:
        if (
            handlers
            and isinstance(seconds, (int, float))
            and seconds > _SLICE
            and threading.get_ident() == main
        ):
            end = clock() + seconds
            while (seconds := max(end - clock(), 0)) > _SLICE:
                stock(_SLICE)
        stock(seconds)

    return sleep
