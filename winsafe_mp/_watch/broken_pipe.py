"""Turn the error of a broken pipe into the failure of the worker at the pipe's other end."""

from __future__ import annotations

import sys
import threading
import time

from .._base import log
from .._base.errors import WorkerDied
from .._base.this_process import this_process
from .._crash import exit_codes, hooks, printing
from .._crash.record import Worker
from .._crash.report import Ending, Notice
from . import exit
from .ends import End
from .holders import culprit_of

_EXIT_WAIT = 3.0


def _in_main() -> bool:
    return threading.current_thread() is threading.main_thread()


def exiting() -> bool:
    return this_process.is_exiting or (_in_main() and not threading.main_thread().is_alive())


def died(worker: Worker, *, at_eof: bool = False) -> WorkerDied:
    if worker.ending is Ending.INTERRUPT and _in_main():
        time.sleep(0.5)  # If it was Ctrl-C, our own KeyboardInterrupt is on its way, and is the one error.
    worker.wait(_EXIT_WAIT)
    return printing.raised(worker, at_eof=at_eof)


def explain_break(end: End, error: BaseException, *, sending: bool) -> BaseException | None:
    """Return what to raise in place of a pipe error, or None if a send should just be dropped."""
    far = end.far
    if isinstance(error, WorkerDied):
        return error
    for worker in far.holders:
        worker.wait(_EXIT_WAIT, lambda: worker.said(Notice.CLOSED, far.token))  # noqa: B023
    failed = culprit_of(far)
    if exiting() and exit.is_explained_elsewhere(far):
        if failed and failed.ending not in (Ending.INTERRUPT, Ending.PIPE_CLOSED, Ending.RELEASED):
            printing.show_now(failed, even_if_left_to_caller=True)
        log.debug(f"during exit, {far.holders[0].label()} could not be reached: {error!r}")
        return None if sending and _in_main() else hooks.harmless(error)
    if failed:
        return died(failed, at_eof=isinstance(error, EOFError))
    if (note := clean_end(far)) not in error.args:
        vars(error).setdefault("__notes__", []).append(note)
        if sys.version_info < (3, 11) and not error.args:  # Notes are not printed before 3.11.
            error.args = (note,)
    return error


def clean_end(far: End) -> str:
    """Say why nothing comes from the pipe end `far`, although no worker that has it has failed."""
    if not far.holders:
        return "No other process has the other end."
    worker = far.holders[-1]
    if worker.exitcode is None:
        return f"{worker.label()} closed its end of the pipe."
    how = "was stopped by terminate() or kill()" if worker.stopped else "ended normally"
    return f"{worker.label()} {how}, with {exit_codes.describe(worker.exitcode)}, and will send nothing more."
