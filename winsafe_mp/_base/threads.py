"""What else in this process may yet act, while one thread waits: other threads, and signals.

A wait for a dead worker, or for a file that this process has open, is given up only if nothing may.
A thread is judged by the function that it was started with. Its variables are never read.
"""

from __future__ import annotations

import functools
import gc
import signal
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar

from .background import background
from .own_code import is_own_module
from .this_process import this_process

T = TypeVar("T")

HANDLER = "the program's handler of "

# Threads that run none of the program's code. Each entry is the start of "module.function" or "module.Class".
_HELPERS = (
    *("multiprocessing.resource_sharer.", "multiprocess.resource_sharer.", "winsafe_mp._win32."),
    *("winsafe_mp._unix.delivery.", "tqdm._monitor."),
    *("tensorboard.summary.writer.", "tensorboardX.event_file_writer.", "tensorflow.python.summary.writer."),
    *("wandb.sdk.", "wandb.vendor.", "sentry_sdk."),
    *("ipykernel.control.", "ipykernel.heartbeat.", "ipykernel.iostream.", "ipykernel.parentpoller."),
    *("ipykernel.shellchannel.", "IPython.core.history.", "zmq.utils.garbage."),
    *("debugpy.", "pydevd.", "_pydevd_bundle.", "_pydev_bundle.", "idlelib.run."),
    *("execnet.", "pytest_timeout."),
)


def _has_nothing_to_send(thread: Any) -> bool:
    items, changed = thread._args[:2]
    return not items and bool(changed._waiters)


def _has_no_jobs(thread: Any) -> bool:
    return not any(each for each in thread._args if isinstance(each, dict))


# These are helpers only while they are idle: a feeder sends items, and a pool's handlers run callbacks.
_HELPERS_WHILE_IDLE: dict[str, Callable[[Any], bool]] = {
    "multiprocessing.queues.Queue._feed": _has_nothing_to_send,
    "multiprocess.queues.Queue._feed": _has_nothing_to_send,
    "winsafe_mp._processes.queue._Feeder._feed": _has_nothing_to_send,
    "multiprocessing.pool.Pool._handle_": _has_no_jobs,
    "multiprocess.pool.Pool._handle_": _has_no_jobs,
    "concurrent.futures.process._ExecutorManagerThread": lambda thread: not thread.pending_work_items,
}


def without_collection(function: Callable[[], T]) -> T:
    """Call `function` with gc off. Before 3.12, a collection in `sys._current_frames` can deadlock."""
    if sys.version_info >= (3, 12) or not gc.isenabled():
        return function()
    gc.disable()
    try:
        return function()
    finally:
        gc.enable()


def top_frames() -> dict[int, FrameType]:
    """Return where each of the program's threads is, but for the caller's."""
    frames = without_collection(sys._current_frames)
    del frames[threading.get_ident()]  # That frame is this one: a cycle that would keep all the frames.
    return {ident: frame for ident, frame in frames.items() if ident not in background.thread_ids}


def active_threads(*, busy_helpers: bool = True) -> dict[int, str]:
    """Describe, by its id, each thread that is neither the caller nor a known helper.

    With `busy_helpers`, that includes a feeder that has items, and the handlers of a pool that has jobs.
    """
    known = dict(threading._active)  # type: ignore[attr-defined]  # Debuggers hide theirs from `enumerate`.
    found = {}
    for ident, frame in top_frames().items():
        thread = known.get(ident)
        if thread is None or isinstance(thread, threading._DummyThread):
            if not f"{frame.f_globals.get('__name__')}.".startswith(_HELPERS):
                found[ident] = f"the thread with the id {ident}"
        elif not _is_helper(thread, busy_helpers):
            found[ident] = f"the thread {thread.name!r}"
    return found


def _is_helper(thread: threading.Thread, only_while_idle: bool) -> bool:
    work = vars(thread).get("function" if type(thread) is threading.Timer else "_target")
    name = _full_name(work if type(thread).__module__ == "threading" else type(thread))
    is_idle = next((each for start, each in _HELPERS_WHILE_IDLE.items() if name.startswith(start)), None)
    try:
        return (not only_while_idle or is_idle(thread)) if is_idle else name.startswith(_HELPERS)
    except AttributeError:  # It is just ending, and has dropped its arguments.
        return False


def _full_name(work: object) -> str:
    return f"{getattr(work, '__module__', '')}.{getattr(work, '__qualname__', '')}"


def own_handlers() -> dict[Any, Any]:
    """Return the signal handlers that are own code, by their signals."""
    handlers = {number: signal.getsignal(number) for number in signal.valid_signals()}
    handlers |= this_process.unix_handlers
    return {number: each for number, each in handlers.items() if _is_own(each)}


def _is_own(handler: object) -> bool:
    if isinstance(handler, functools.partial):
        return _is_own(handler.func)
    return is_own_module(getattr(handler, "__module__", None))


def pending_timers() -> list[str]:
    """Describe each signal that a timer is going to send, as after `signal.alarm`."""
    if sys.platform == "win32":
        return ["a pending SIGALRM"] if this_process.has_unix_alarm() else []
    else:
        timers = {
            signal.ITIMER_REAL: signal.SIGALRM,
            signal.ITIMER_VIRTUAL: signal.SIGVTALRM,
            signal.ITIMER_PROF: signal.SIGPROF,
        }
        return [
            f"a pending {number.name}"
            for timer, number in timers.items()
            if signal.getitimer(timer)[0] and not _full_name(signal.getsignal(number)).startswith(_HELPERS)
        ]
