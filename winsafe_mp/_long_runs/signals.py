"""Act just before a signal or a closed console ends this process, which runs no `finally` block.

The process then ends as it would have. A signal that the program handles or ignores is left to it.
"""

from __future__ import annotations

import os
import signal
import sys
import threading
from collections.abc import Callable
from types import FrameType

from .._base import forks

Action = Callable[[str], None]

_actions: list[Action] = []
_ending = threading.Event()

PATIENCE = 1.0  # Seconds that an ending waits for a better moment.
# Off Windows, a handler interrupts the main thread. If one of these returns True, its signal is put off.
is_busy: list[Callable[[], bool]] = []
put_off: list[int] = []


def go_on() -> None:
    """Say that the better moment has come."""
    if put_off:
        os.kill(os.getpid(), put_off[0])


def before_being_ended(action: Action) -> Callable[[], None]:
    """Call `action` with the reason if the process is about to be ended. Return the way to cancel that.

    On Windows the call comes from another thread, and after a closed console it has five seconds.
    """

    def cancel() -> None:
        if action in _actions:  # A fork has cleared the list.
            _actions.remove(action)
        if not _actions:
            _listen(False)

    _actions.append(action)
    _listen(True)
    return cancel


def _act(reason: str) -> None:
    _ending.set()
    for action in list(_actions):
        action(reason)


if sys.platform == "win32":
    from .._win32 import win_console

    _REASONS = {
        win_console.CTRL_BREAK: "Ctrl-Break (the signal SIGBREAK)",
        win_console.CTRL_CLOSE: "a closed console",
        win_console.CTRL_SHUTDOWN: "a shutdown of Windows",
    }

    def _on_event(event: int) -> bool:
        handled = event == win_console.CTRL_BREAK and signal.getsignal(signal.SIGBREAK) != signal.SIG_DFL
        if event in _REASONS and not handled:
            _act(_REASONS[event])
        return False  # The next handler decides, as it would have.

    _handler = win_console.ConsoleHandler(_on_event)

    def _listen(on: bool) -> None:
        _handler.listen(on)

else:
    _REASONS = {
        signal.SIGHUP: "a closed console (the signal SIGHUP)",
        signal.SIGTERM: "the signal SIGTERM",
        signal.SIGALRM: "a timeout (the signal SIGALRM)",
        signal.SIGXCPU: "a limit on CPU time (the signal SIGXCPU)",
    }
    _forking = threading.local()

    def _on_signal(number: int, frame: FrameType | None) -> None:
        # Do nothing if a later handler has replaced this one and calls it: it would not call the default.
        if signal.getsignal(number) is _on_signal and not _ending.is_set():
            if not put_off and threading.main_thread().is_alive() and any(each() for each in is_busy):
                put_off.append(number)
                return threading.Timer(PATIENCE, go_on).start()
            try:
                _act(_REASONS[signal.Signals(number)])
            finally:
                signal.signal(number, signal.SIG_DFL)
                os.kill(os.getpid(), number)

    def _listen(on: bool) -> None:
        old, new = (signal.SIG_DFL, _on_signal) if on else (_on_signal, signal.SIG_DFL)
        if threading.current_thread() is threading.main_thread():
            for number in _REASONS:
                if signal.getsignal(number) is old:
                    signal.signal(number, new)

    def _before_fork() -> None:
        # Block the signals: Python drops one that a new child gets, so an early `terminate()` would be lost.
        _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, _REASONS)

    def _after_fork() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)

    def _in_child() -> None:
        for each in (_actions, is_busy, put_off):
            each.clear()
        _listen(False)
        _after_fork()

    forks.at_fork(forks.ForkStage.SIGNALS, before=_before_fork, in_parent=_after_fork, in_child=_in_child)
