"""Turn the error of a broken pipe into the failure of the worker at its far end."""

from __future__ import annotations

import sys
import threading
import time

from .._base import log
from .._base.errors import WorkerDied
from .._crash import hooks, printing
from .._crash.record import Worker
from .._crash.report import Ending, News
from . import exit
from .ends import Channel, End

_EXIT_WAIT = 3.0


def _in_main() -> bool:
    return threading.current_thread() is threading.main_thread()


def exiting() -> bool:
    return exit.begun or (_in_main() and not threading.main_thread().is_alive())


def died(worker: Worker, *, at_eof: bool = False) -> WorkerDied:
    if worker.ending is Ending.INTERRUPT and _in_main():
        time.sleep(0.5)  # If it was Ctrl-C, our own KeyboardInterrupt is on its way, and is the one error.
    worker.wait(_EXIT_WAIT)
    return printing.raised(worker, at_eof=at_eof)


def explain_break(end: End, error: BaseException, *, sending: bool) -> BaseException | None:
    """Return what to raise in place of a pipe error, or None if a send should just be dropped."""
    far = end.far
    if isinstance(error, WorkerDied) or "_winsafe_ending" in vars(error):
        return error
    if not far.holders or end.channel is not Channel.PIPE:
        if end.inherited is not None:
            vars(error)["_winsafe_ending"] = Ending.PIPE_CLOSED
        return error
    for worker in far.holders:
        worker.wait(_EXIT_WAIT, lambda: worker.said(News.CLOSED, far.token))  # noqa: B023
    failed = far.culprit()
    if exiting() and exit.is_explained_elsewhere(far):
        if failed and failed.ending not in (Ending.INTERRUPT, Ending.PIPE_CLOSED, Ending.RELEASED):
            printing.show_now(failed, even_if_left_to_caller=True)
        log.debug(f"during exit, {far.holders[0].label()} could not be reached: {error!r}")
        return None if sending and _in_main() else hooks.harmless(error)
    if failed:
        return died(failed, at_eof=isinstance(error, EOFError))
    if (note := far.clean_end()) not in error.args:
        vars(error).setdefault("__notes__", []).append(note)
        if sys.version_info < (3, 11) and not error.args:  # Notes are not printed before 3.11.
            error.args = (note,)
    return error
