"""The stock `SubprocVecEnv` and `AsyncVectorEnv`: name the env that failed, and close after it.

Their `close()` waits for replies that a failed step has already read, and stops at the first dead pipe.
"""

from __future__ import annotations

import sys
import time
import weakref
from collections.abc import Callable, Sequence
from multiprocessing import util
from typing import Any

from .._base import log
from .._base.errors import WorkerDied
from .._crash.printing import raised
from .._crash.report import Ending
from .._watch.popen import records_of
from .._watch.stopping import stop

_CLOSE_SECONDS = 10.0
_PIPE_ERRORS = (EOFError, ConnectionError)


def name_workers(stock: Callable[..., None]) -> Callable[..., None]:
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        try:
            stock(self, *args, **kwargs)
        except WorkerDied as error:
            # SB3 lists a process once it has started, and Gymnasium before.
            if hasattr(self, "processes"):
                pids = [process.pid or error.pid for process in self.processes]
                index = [*pids, error.pid].index(error.pid)
                error.summary = error.strerror = error.summary.replace("(pid", f"(env {index}, pid", 1)
            raise
        finally:
            for index, record in records_of(getattr(self, "processes", ())).items():
                record.role = f"env {index}"
            if hasattr(self, "_state"):  # Gymnasium's.
                util.Finalize(self, _drop_pending_call, (weakref.ref(self),), exitpriority=-1)

    return __init__


def _drop_pending_call(reference: Callable[[], Any]) -> None:
    """At exit, once the workers are gone. `__del__` would wait for their replies, and print errors."""
    if (envs := reference()) is not None:
        envs._state = type(envs._state).DEFAULT


def name_failed_envs(stock: Callable[..., None]) -> Callable[..., None]:
    """Wrap `_raise_if_errors` to say which env failed. Gymnasium raises the exception without that."""

    def _raise_if_errors(self: Any, successes: Sequence[bool]) -> None:
        try:
            stock(self, successes)
        except Exception as error:
            if sys.version_info >= (3, 11):
                failed = ", ".join(f"env {index}" for index, ok in enumerate(successes) if not ok)
                error.add_note(f"{type(self).__name__}: {failed} failed. The worker's traceback is above.")
            raise

    return _raise_if_errors


def close_sb3(stock: Callable[[Any], None]) -> Callable[[Any], None]:
    finalizing = sys.is_finalizing  # A `__del__` may call this after the globals of this module are gone.

    def close(self: Any) -> None:
        if finalizing() or self.closed:
            return stock(self)

        def finish() -> None:
            self.waiting, self.closed = False, True
            _close_survivors(self.processes, self.remotes, _CLOSE_SECONDS)

        return _close(self.processes, lambda: stock(self), finish)

    return close


def close_gymnasium(stock: Callable[..., None]) -> Callable[..., None]:
    finalizing = sys.is_finalizing

    def close_extras(self: Any, timeout: float | None = None, terminate: bool = False) -> None:
        if finalizing():
            return stock(self, timeout, terminate)
        unread: list[BaseException] = []

        def read_errors() -> None:  # A worker cannot exit until its error has been read.
            while not self.error_queue.empty():
                index, _, error, *trace = self.error_queue.get()
                if not isinstance(error, (KeyboardInterrupt, *_PIPE_ERRORS)):
                    log.to_stderr(f"winsafe_mp: env {index} failed:\n{''.join(trace) or repr(error)}")
                    unread.append(error)

        def finish() -> BaseException | None:
            self.closed = True
            seconds = 0 if terminate else _CLOSE_SECONDS if timeout is None else timeout
            _close_survivors(self.processes, self.parent_pipes, seconds, read_errors)
            return next(iter(unread), None)

        known = (terminate and not _all_alive(self.processes)) or None in self.parent_pipes
        return _close(self.processes, lambda: stock(self, timeout, terminate), finish, known=known)

    return close_extras


def _close(
    processes: Sequence[Any],
    stock: Callable[[], None],
    finish: Callable[[], BaseException | None],
    *,
    known: bool = False,
) -> None:
    """Close in the stock way while all is well, else with `finish`. Raise only a failure that is new."""
    if not (records := records_of(processes).values()):
        return stock()
    failure: BaseException | None = None
    known = known or any(record.raised for record in records)
    if not known and _all_alive(processes):
        try:
            return stock()
        except Exception as error:
            # A bare pipe error is from a worker that left without a failure, as they do after Ctrl-C.
            if isinstance(error, WorkerDied) or not isinstance(error, _PIPE_ERRORS):
                failure = error
    found = finish()
    deaths = (
        raised(each, "before close()")
        for each in records
        if each.failed and each.ending is not Ending.INTERRUPT
    )
    if not known and (failure := failure or found or next(deaths, None)):
        raise failure


def _all_alive(processes: Sequence[Any]) -> bool:
    return all(process.is_alive() for process in processes)


def _close_survivors(
    processes: Sequence[Any],
    pipes: Sequence[Any],
    seconds: float,
    meanwhile: Callable[[], None] = lambda: None,
) -> None:
    """Tell each live worker to close its env, read what it still sends, and end those that take too long."""
    deadline = time.monotonic() + seconds
    reported = [index for index, record in records_of(processes).items() if record.raised]
    talking = [
        pipe
        for index, (process, pipe) in enumerate(zip(processes, pipes, strict=False))
        if seconds and pipe is not None and not pipe.closed and index not in reported and process.is_alive()
    ]
    talking = [pipe for pipe in talking if _works(pipe.send, ("close", None))]
    while time.monotonic() < deadline:
        done = not any(process.is_alive() for process in processes)
        meanwhile()
        if done:
            break
        talking = [pipe for pipe in talking if _works(_discard_replies, pipe)]
        time.sleep(0.005)
    if seconds and (late := [f"env {index}" for index, each in enumerate(processes) if each.is_alive()]):
        log.tell(f"{', '.join(late)} did not close within {seconds:g} s, and will be ended.")
    stop(processes)
    for pipe in filter(None, pipes):
        pipe.close()


def _discard_replies(pipe: Any) -> None:
    while pipe.poll():
        pipe.recv_bytes()


def _works(use: Callable[[Any], None], argument: object) -> bool:
    try:
        use(argument)
    except _PIPE_ERRORS:
        # The worker has left. If it failed, its report is printed when this error is dropped.
        return False
    return True
