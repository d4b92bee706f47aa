"""In the parent: see that each failure reaches the screen soon, whether its error is caught or not.

`record.Printing` says who is to print it. In doubt, a failure is printed twice.
"""

from __future__ import annotations

import os
import sys
import time
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

from .._base import forks, log
from .._base.background import background
from .._base.errors import WorkerDied, died_class
from .._base.log import NOTE_DELAY
from .._base.this_process import this_process
from .._base.timer import Timer
from .children import living, remembered
from .hooks import watch_hooks
from .record import Event, Printing, Worker
from .report import Ending, Notice
from .shown import on_screen, printed_itself, remember, source, sources, was_ctrl_c

_RAISED_WITHIN = 2.0  # How long a report waits for Python to print it as part of an error.
_PROVED_WITHIN = 10.0
_NAMED_WITHIN = 1.0  # In place of both, for a worker that has died with no Python traceback.
_BUSY_SECONDS = 20.0


class _Schedule:
    def __init__(self) -> None:
        self.due: dict[Worker, Timer] = {}  # The failures that are printed once their timers expire.
        self.next_look = Timer(0.5)
        self.busy_until = 0.0  # Until then, the workers' reports are read five times a second.


_schedule = _Schedule()


def follow_workers() -> None:
    """Look for failures in the background, for as long as there are workers."""
    background.each_tick(_tick)


def expect_requests() -> None:
    """Read the workers' reports more often for a while. Requests for globals mostly come after a start."""
    _schedule.busy_until = time.monotonic() + _BUSY_SECONDS


def _tick() -> None:
    if _schedule.next_look.expired() or time.monotonic() < _schedule.busy_until:
        _schedule.next_look.reset()
        take_failures()
    for worker, timer in list(_schedule.due.items()):
        if timer.expired():
            _show(worker, Event.OVERDUE)
    background.stop_calling(_tick)
    if living() or _schedule.due:
        follow_workers()


def take_failures(among: Iterable[Worker] | None = None) -> None:
    """Read the workers' reports, answer them, and take over the printing of any failure."""
    for worker in living() if among is None else among:
        worker.refresh()
        _tell_notes(worker, NOTE_DELAY)
        if answer_request := worker.answer_request:
            answer_request()
        if worker.ending:
            _consider(worker)


def ended(worker: Worker, exitcode: int, *, joined: bool) -> None:
    """Print or schedule the failure of a child that has exited. Once `joined`, no error will carry it."""
    if worker.ended(exitcode):
        is_crash = worker.failed and not worker.killed_by_program
        is_asked_to = worker.ending in (Ending.EXIT, Ending.INTERRUPT) and worker.signals
        _count_failures(
            (is_crash and not (is_asked_to or was_ctrl_c(worker)))
            + (worker.report.value(Notice.FAILURES) or 0)
        )
        if is_crash:
            log.info(f"crash report: {worker.error()}")
    _tell_notes(worker, 0)
    _consider(worker)
    if joined and worker.ending is not Ending.INTERRUPT and not worker.raised:
        _show(worker)


def _count_failures(count: int) -> None:
    this_process.failed_workers += count
    if count and this_process.recorder:
        this_process.recorder.say(Notice.FAILURES, this_process.failed_workers)


def _tell_notes(worker: Worker, delay: float) -> None:
    """Print what the worker has to say to the user, once for all workers."""
    now = time.monotonic()
    for (kind, number), text in list(worker.report.records.items()):
        if kind is Notice.NOTE and text and now - worker.notes.setdefault(number, now) >= delay:
            log.tell_once(f"warning: {text}")
        if sys.platform == "win32" and kind is Notice.KEEPS_ROWS and worker.exitcode is not None:
            from .._files.kept_rows import add_at_exit

            add_at_exit(text)


def _consider(worker: Worker) -> None:
    """Decide whether this process is to print how `worker` ended, and if so, schedule that."""
    if printed_itself(worker) or worker.killed_by_program:
        mark_reported(worker)
    elif not worker.failed or worker.ending in (Ending.EXIT, Ending.RELEASED):
        _schedule.due.pop(worker, None)
    else:
        worker.advance(Event.FAILED)
        _print_soon(worker)


def _print_soon(worker: Worker) -> None:
    if worker.printing is Printing.PARENT or not (worker.shown or worker.ending):
        _schedule.due.setdefault(worker, Timer(_RAISED_WITHIN if worker.ending else _NAMED_WITHIN))
        follow_workers()


def expect(worker: Worker) -> None:
    """Put off printing `worker`'s failure: a call waits for it, and may soon raise it as an error."""
    _consider(worker)
    if worker.ending and (timer := _schedule.due.get(worker)):
        timer.seconds = _PROVED_WITHIN


def raised(worker: Worker, during: str = "", *, at_eof: bool = False) -> WorkerDied:
    """Return the error to raise for `worker`. If Python never prints it, the report is shown anyway."""
    worker.raised = True
    worker.advance(Event.RAISED)
    _schedule.due.pop(worker, None)
    _print_soon(worker)
    take_failures()
    error = worker.error(during)
    return _tracked(as_kind(error) if at_eof else error, worker)


def as_kind(error: WorkerDied, *also: Any) -> WorkerDied:
    """Copy an error from `raised`, as a class that is an `EOFError` and each of `also`, and no other."""
    copy, worker = died_class(*also)(*error._fields()), source(error)
    return _tracked(copy, worker) if worker else copy


def _tracked(error: WorkerDied, worker: Worker) -> WorkerDied:
    sources[error] = worker
    pid = os.getpid()
    weakref.finalize(error, lambda: _show(worker) if pid == os.getpid() else None)
    watch_hooks()
    return error


def add_cause(error: BaseException, worker: Worker) -> None:
    """Make a library's own vague error end with what happened to `worker`, which has just died."""
    worker.wait(1)
    error.__cause__ = cause = raised(worker)
    error.args = ("\n".join(filter(None, [str(error), cause.summary, cause.advice])),)


def show_now(worker: Worker, *, even_if_left_to_caller: bool = False) -> None:
    worker.advance(Event.RAISED if even_if_left_to_caller else Event.FAILED)
    _show(worker)


def _show(worker: Worker, event: Event = Event.TIME_TO_PRINT) -> None:
    _schedule.due.pop(worker, None)
    if worker.advance(event) and not on_screen(worker) and not was_ctrl_c(worker):
        remember(worker)
        log.to_stderr(f"winsafe_mp: {worker.error()}")


def show_while_waiting(
    failed: Iterable[Worker], what: str, running: Sequence[str], *, though_raised: bool = False
) -> None:
    """Show failures that have not ended the wait for `what`, and name once what may yet end it."""
    untold = [each for each in failed if not (each.told_wait_goes_on or each.ending is Ending.INTERRUPT)]
    untold = [each for each in untold if (though_raised or not each.raised) and not each.killed_by_program]
    for worker in untold:
        worker.told_wait_goes_on = True
        show_now(worker)
    if untold:
        more = f" and {len(running) - 1} more" if running[1:] else ""
        log.tell(
            f"{untold[0].label()} has failed, but the wait for {what} goes on, because "
            f"{running[0]}{more} may yet end it. If nothing will, press Ctrl-C."
        )


def leave_to_caller(worker: Worker) -> None:
    """Note that the caller, which has started this worker, will report its failure."""
    worker.advance(Event.TAKEN_BY_CALLER)


def mark_reported(worker: Worker) -> None:
    """Note that the caller reports this worker's failure in its own way, so nothing is to be printed."""
    worker.advance(Event.SEEN)


def flush() -> None:
    """At exit: show every report that is still owed."""
    take_failures()
    for worker in living():
        _tell_notes(worker, 0)
    for worker in [
        *_schedule.due,
        *(each for each in remembered() if each.traceback and each.ending is not Ending.EXIT),
    ]:
        _show(worker, Event.OVERDUE)


forks.at_fork(forks.ForkStage.TABLES, in_child=_schedule.due.clear)
