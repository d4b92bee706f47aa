"""The calls that send signals and set their handlers, as on Linux. `delivery` does the work."""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import _signal  # type: ignore[import-not-found]
import _winapi
import itertools
import os
import signal
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

from .._base.backend import loaded_backends
from .._base.machine import is_running
from .._base.own_code import is_called_by_own_code, is_own_frame
from .._base.stack import callers
from .._crash.children import is_starting
from .._patches.kills import note_signal
from .._win32 import win_events
from . import notices
from .delivery import AnySignal, Signal, event_of, handlers, listener

ITIMER_REAL = 0
programs = weakref.WeakValueDictionary[int, Any]()  # Each `Popen`, by its pid.

_GO_BETWEENS = ("winsafe_mp", "subprocess", "asyncio", "signal", "threading", "contextlib", "concurrent")
_SLICE = 0.02  # Seconds. While a handler is set, the main thread sleeps no longer at a time.


def setitimer(which: int, seconds: float, interval: float = 0.0, /) -> tuple[float, float]:
    getitimer(which)
    if seconds < 0 or interval < 0:
        raise OSError(22, "A timer cannot be negative")
    return listener.set_timer(seconds, interval)


def getitimer(which: int, /) -> tuple[float, float]:
    if which != ITIMER_REAL:
        raise OSError("Windows has no timer for processor time. Use signal.ITIMER_REAL.")
    return listener.timer()


def alarm(seconds: int, /) -> int:
    left = setitimer(ITIMER_REAL, range(seconds).stop)[0]  # `range` refuses a float, as `alarm` does.
    return max(round(left), 1) if left else 0


def as_ours(number: object) -> AnySignal | None:
    """Return the signal if it is one that we deliver, or None. The program may give a bare int, except 1.

    A library's SIGTERM is left alone: on Windows, it may be its way to kill.
    """
    is_bare = isinstance(number, int) and number in (9, 10, 12, 14, signal.SIGTERM)
    if type(number) is Signal or (is_bare and _is_programs_call()):
        return signal.SIGTERM if number == signal.SIGTERM else Signal(number)  # type: ignore[arg-type]
    return None


def _is_programs_call() -> bool:
    """That includes a call that it has left to a `Timer`, an `ExitStack` or `atexit`."""
    return all(map(is_own_frame, itertools.islice(callers(skipping=_GO_BETWEENS), 1)))


def _as_handled(number: object) -> AnySignal | None:
    return signal.SIGTERM if number == signal.SIGTERM else as_ours(number)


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
        if (number := _as_handled(signalnum)) is None:
            return stock(signalnum, handler)
        if not listener.may_set_handlers():
            raise ValueError("signal only works in main thread of the main interpreter")
        if number is Signal.SIGKILL:
            raise OSError(22, "SIGKILL cannot be handled")
        if not callable(handler) and handler not in (signal.SIG_DFL, signal.SIG_IGN):
            raise TypeError("signal handler must be signal.SIG_IGN, signal.SIG_DFL, or a callable object")
        before = handlers.get(number, signal.SIG_DFL)
        listener.set_handler(number, handler)
        return before

    if listener.may_set_handlers() and signal.SIGTERM not in handlers:  # It may be older than `install()`.
        listener.set_handler(signal.SIGTERM, _signal.getsignal(int(signal.SIGTERM)) or signal.SIG_DFL)
    return set_handler


def get_handler(stock: Callable[..., Any]) -> Callable[..., Any]:
    def getsignal(signalnum: Any) -> Any:
        number = _as_handled(signalnum)
        return stock(signalnum) if number is None else handlers.get(number, signal.SIG_DFL)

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
            if number and _is_uncollected_child(pid):
                return None
            raise ProcessLookupError(3, "No such process")
        if number is not None and not send_to_handler(pid, number):
            stock(pid, signal.SIGTERM if number is Signal.SIGHUP else number)  # It ends with that exit code.
        return None

    return kill


def _is_uncollected_child(pid: int) -> bool:
    if pid in programs:
        return getattr(programs.get(pid), "returncode", 0) is None
    return any(each.pid == pid for backend in loaded_backends() for each in list(backend.process._children))


def receiver(pid: int, number: AnySignal) -> int:
    """Return the process that handles this signal for `pid`: itself, or the Python that it has launched."""
    if is_starting(pid):  # It will get our handler. SIGTERM ends it, as it has no work to save yet.
        return pid if number in handlers and number is not signal.SIGTERM else 0
    return notices.poster(number.name, pid)


def send_to_handler(pid: int, number: AnySignal) -> bool:
    """Deliver the signal to the handler of process `pid`. Return False if it has none."""
    if not (pid := receiver(pid, number)):
        return False
    if pid == os.getpid() and threading.current_thread() is threading.main_thread():
        listener.deliver(number)
        return True
    win_events.set_event(event := event_of(pid, number))
    if not is_starting(pid):  # Else our handle keeps the event until the child opens it.
        _winapi.CloseHandle(event)
    return True


def raise_signal(stock: Callable[[int], None]) -> Callable[[int], None]:
    def raise_signal(sent: int, /) -> None:
        if (number := _as_handled(sent)) is None:
            stock(sent)
        elif not send_to_handler(os.getpid(), number):
            os.kill(os.getpid(), number)

    return raise_signal


def send_signal(stock: Callable[[Any, int], None]) -> Callable[[Any, int], None]:
    def send_signal(self: Any, sig: int) -> None:
        if (number := as_ours(sig)) is None:
            stock(self, sig)
        elif number is signal.SIGTERM:
            self.terminate()
        elif not hasattr(self, "poll") or self.poll() is None:  # It is a `Popen`, or a process of psutil's.
            os.kill(self.pid, number)

    return send_signal


def terminate(stock: Callable[[Any], None]) -> Callable[[Any], None]:
    """Wrap `terminate` of multiprocessing, `subprocess` or psutil. Their `kill` stays as it is."""

    def terminate(self: Any) -> None:
        if receiver(self.pid, signal.SIGTERM):
            note_signal(self.pid)
        if not send_to_handler(self.pid, signal.SIGTERM):
            stock(self)

    return terminate


def sleep(stock: Callable[[float], None]) -> Callable[[float], None]:
    any_handlers, clock, main = handlers, time.perf_counter, threading.main_thread().ident

    def sleep(seconds: float, /) -> None:
        if (
            any_handlers
            and isinstance(seconds, (int, float))
            and seconds > _SLICE
            and threading.get_ident() == main
        ):
            end = clock() + seconds
            while (seconds := max(end - clock(), 0)) > _SLICE:
                stock(_SLICE)
        stock(seconds)

    return sleep
