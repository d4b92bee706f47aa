"""In the parent: see that each failure reaches the screen soon, whether its error is caught or not.

`record.Printing` says whose turn it is. In doubt, a failure is printed twice.
"""

from __future__ import annotations

import contextlib
import io
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from .._base import background, forks, log
from .._base.errors import WorkerDied, died_class
from .._base.timer import Timer
from .record import Event, Printing, Worker, living, remembered
from .report import Ending, News

E = TypeVar("E", bound=BaseException)

_SAME_FAULT_WITHIN = 10.0  # Seconds. Sixteen workers with one bug make one message.
_RAISED_WITHIN = 2.0  # How long a report waits for Python to print it as part of an error.
_PROVED_WITHIN = 10.0
_BUSY_SECONDS = 20.0
NOTE_DELAY = 3.0  # For this long a living worker may take a note back.

_due: dict[Worker, Timer] = {}
_printed: dict[object, float] = {}  # When each fault was last shown. `_key` tells one from another.
_sources: weakref.WeakKeyDictionary[BaseException, Worker] = weakref.WeakKeyDictionary()
_hooks: dict[tuple[object, str], object] = {}
_next_look = Timer(0.9)
_busy_until = 0.0


def screen() -> str:
    """Name what `sys.stderr` writes to. Empty if that is nothing, or a window such as IDLE's or Jupyter's."""
    if not isinstance(stream := sys.stderr, io.TextIOWrapper):
        return ""
    try:
        status = os.fstat(stream.fileno())
        return f"{status.st_dev}/{status.st_ino}/{status.st_mode}/{stream.isatty()}"
    except (OSError, ValueError):
        return ""


# Learning of failures


def follow_workers() -> None:
    """Look for failures in the background, for as long as there are workers."""
    background.each_tick(_tick)


def expect_requests() -> None:
    """Look at each tick for a while. A worker mostly asks for what it lacks soon after its start."""
    global _busy_until
    _busy_until = time.monotonic() + _BUSY_SECONDS


def _tick() -> None:
    if _next_look.expired() or time.monotonic() < _busy_until:
        _next_look.reset()
        take_failures()
    for worker, timer in list(_due.items()):
        if timer.expired():
            _show(worker)
    background.stop_calling(_tick)
    if living() or _due:
        follow_workers()


def take_failures(among: Iterable[Worker] | None = None) -> None:
    """Take over the printing from the children that are failing. A healthy child is not even polled."""
    for worker in living() if among is None else among:
        worker.report.refresh()
        _tell_notes(worker, NOTE_DELAY)
        if answer_request := worker.answer_request:
            answer_request()
        if worker.report.dumps:
            worker.refresh()
        if worker.ending:
            _consider(worker)


def ended(worker: Worker, *, joined: bool) -> None:
    """Decide about a child that has exited. If the program itself has `joined` it, no error is coming."""
    _tell_notes(worker, 0)
    _consider(worker)
    if joined and worker.ending is not Ending.INTERRUPT and not worker.raised:
        _show(worker)


def _tell_notes(worker: Worker, delay: float) -> None:
    """Print what the worker has to say to the user, once for all workers."""
    now = time.monotonic()
    for (kind, number), text in list(worker.report.records.items()):
        if kind is News.NOTE and text and now - worker.notes.setdefault(number, now) >= delay:
            log.tell_once(f"warning: {text}")


def _consider(worker: Worker) -> None:
    """Decide whether this process is to print how `worker` ended, and if so, schedule that."""
    if _printed_itself(worker):
        settle(worker)
    elif not worker.failed or worker.ending in (Ending.EXIT, Ending.RELEASED):
        _due.pop(worker, None)
    elif worker.traceback or worker.explicit:
        worker.advance(Event.FAILED)
        _schedule(worker)


def _schedule(worker: Worker) -> None:
    if worker.printing is Printing.PARENT:
        _due.setdefault(worker, Timer(_RAISED_WITHIN))
        follow_workers()


def expect(worker: Worker) -> None:
    """A call waits for this failed worker. Give it the time to prove that hopeless, and to raise."""
    _consider(worker)
    if timer := _due.get(worker):
        timer.seconds = _PROVED_WITHIN


def raised(worker: Worker, during: str = "", *, at_eof: bool = False) -> WorkerDied:
    """Return the error to raise for `worker`. If Python never prints it, the report is shown anyway."""
    worker.raised = True
    worker.advance(Event.RAISED)
    _due.pop(worker, None)
    _schedule(worker)
    take_failures()
    error = worker.error(during)
    return _tracked(as_kind(error) if at_eof else error, worker)


def as_kind(error: WorkerDied, *also: Any) -> WorkerDied:
    """Return a copy of an error from `raised` that is, besides an `EOFError`, just these errors."""
    copy, worker = died_class(*also)(*error._fields()), source(error)
    return _tracked(copy, worker) if worker else copy


def _tracked(error: WorkerDied, worker: Worker) -> WorkerDied:
    _sources[error] = worker
    pid = os.getpid()
    weakref.finalize(error, lambda: _show(worker) if pid == os.getpid() else None)
    _watch_hooks()
    return error


def add_cause(error: BaseException, worker: Worker) -> None:
    """Make a library's own vague error end with what happened to `worker`, which has just died."""
    worker.wait(1)
    error.__cause__ = cause = raised(worker)
    error.args = ("\n".join(filter(None, [str(error), cause.summary, cause.advice])),)


def source(error: BaseException | None) -> Worker | None:
    """Return the worker for which `error` was raised."""
    return _sources.get(error) if isinstance(error, WorkerDied) else None


# Printing them


def show_now(worker: Worker, *, even_if_left_to_caller: bool = False) -> None:
    worker.advance(Event.RAISED if even_if_left_to_caller else Event.FAILED)
    _show(worker)


def _show(worker: Worker, event: Event = Event.TIME_TO_PRINT) -> None:
    _due.pop(worker, None)
    if worker.advance(event) and not _on_screen(worker) and not _was_ctrl_c(worker):
        _remember(worker)
        log.to_stderr(f"winsafe_mp: {worker.error()}")


def show_while_waiting(
    failed: Iterable[Worker], what: str, running: Sequence[str], *, though_raised: bool = False
) -> None:
    """Show failures that have not ended a wait on `what`, and say once for each what keeps that alive."""
    news = [each for each in failed if not (each.outlived or each.ending is Ending.INTERRUPT)]
    news = [each for each in news if though_raised or not each.raised]
    for worker in news:
        worker.outlived = True
        show_now(worker)
    if news:
        more = f" and {len(running) - 1} more" if running[1:] else ""
        log.tell(
            f"{news[0].label()} has failed, but the wait for {what} goes on, because "
            f"{running[0]}{more} may yet end it. If nothing will, press Ctrl-C."
        )


def leave_to_caller(worker: Worker) -> None:
    """Note that the caller, which has started this worker, will report its failure."""
    worker.advance(Event.TAKEN_BY_CALLER)


def settle(worker: Worker) -> None:
    """Note that the caller reports this worker's failure in its own way, so nothing is to be printed."""
    worker.advance(Event.SEEN)


def flush() -> None:
    """At exit: show every report that is still owed."""
    take_failures()
    for worker in living():
        _tell_notes(worker, 0)
    for worker in [
        *_due,
        *(each for each in remembered() if each.traceback and each.ending is not Ending.EXIT),
    ]:
        _show(worker, Event.EXITING)


def _key(worker: Worker) -> object:
    """Return what is equal for workers that have the same fault."""
    if worker.ending in (Ending.NO_GUARD, Ending.INTERRUPT):
        return worker.ending
    return worker.traceback if worker.ending else worker.label()


def _remember(worker: Worker) -> None:
    worker.advance(Event.SEEN)
    now = time.monotonic()
    for key, when in list(_printed.items()):
        if key is not Ending.NO_GUARD and now - when > _SAME_FAULT_WITHIN:
            _printed.pop(key, None)
    _printed[_key(worker)] = now


def _printed_itself(worker: Worker) -> bool:
    worker.report.refresh()
    return worker.report.text(News.PRINTED) == (screen() or "nowhere")


def _on_screen(worker: Worker) -> bool:
    key = _key(worker)
    return _printed_itself(worker) or (key in _printed if key is Ending.NO_GUARD else _lately(key))


def _lately(key: object) -> bool:
    return key in _printed and time.monotonic() - _printed[key] < _SAME_FAULT_WITHIN


# Ctrl-C reaches every process, and then only this one's KeyboardInterrupt is printed.


def note_interrupt() -> None:
    _printed[KeyboardInterrupt] = time.monotonic()


@contextlib.contextmanager
def noting_interrupt() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        note_interrupt()
        raise


def interrupted_here() -> bool:
    errors = sys.exc_info()[1], getattr(sys, "last_value", None)
    return _lately(KeyboardInterrupt) or any(isinstance(each, KeyboardInterrupt) for each in errors)


def _was_ctrl_c(worker: Worker) -> bool:
    if worker.ending is not Ending.INTERRUPT:
        return False
    others = [each for each in [*living(), *remembered()] if each is not worker]
    spared = any(each.ending is not Ending.INTERRUPT for each in living())
    return interrupted_here() or (not spared and any(each.ending is Ending.INTERRUPT for each in others))


# Learning what Python prints


def mark_shown(error: BaseException | None) -> list[WorkerDied]:
    """Note that `error` is being printed, with its causes. Return those that would repeat a traceback."""
    repeats = []
    for each in _chain(error, set()):
        if isinstance(each, WorkerDied) and (worker := source(each)):
            if each.traceback and _on_screen(worker):
                repeats.append(each)
            _remember(worker)
    return repeats


def harmless(error: E) -> E:
    """Mark an error met during exit, so that Python logs it rather than prints it if nothing catches it."""
    vars(error)["_winsafe_harmless"] = True
    _watch_hooks()
    return error


def _chain(error: BaseException | None, seen: set[int]) -> Iterator[BaseException]:
    """Yield the exceptions that a traceback of `error` shows, in its order."""
    if error is not None and id(error) not in seen:
        seen.add(id(error))
        yield from _chain(
            error.__cause__ or (None if error.__suppress_context__ else error.__context__), seen
        )
        yield error
        if sys.version_info >= (3, 11) and isinstance(error, BaseExceptionGroup):  # noqa: F821
            for member in error.exceptions:
                yield from _chain(member, seen)


def _watch_hooks() -> None:
    """Wrap whichever hooks print errors now. A run in which nothing fails never comes here."""
    for owner, name in ((sys, "excepthook"), (sys, "unraisablehook"), (threading, "excepthook")):
        current = getattr(owner, name, None)
        if current is not None and current is not _hooks.get((owner, name)):
            _hooks[owner, name] = hook = _wrap(current)
            setattr(owner, name, hook)


def _wrap(previous: Callable[..., object]) -> Callable[..., None]:
    finalizing = sys.is_finalizing

    def hook(*args: Any) -> None:
        error = args[1] if len(args) == 3 else args[0].exc_value
        if getattr(error, "_winsafe_harmless", False):
            return  # It was logged when it was marked.
        if finalizing():  # This module's globals may be gone.
            previous(*args)
            return
        # Hooks can be wrapped more than once, and a second look would take the first for a repeat.
        repeats = [] if getattr(error, "_winsafe_printing", False) else mark_shown(error)
        if error is not None:
            vars(error)["_winsafe_printing"] = True
        for each in repeats:
            each._brief = True
        try:
            previous(*args)
        finally:
            for each in repeats:
                each._brief = False

    return hook


forks.at_fork(forks.ForkStage.TABLES, in_child=_due.clear)
