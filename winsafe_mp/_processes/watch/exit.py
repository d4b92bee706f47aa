"""The parent's part in an orderly exit. The order, and its reasons, are in this package's docstring."""

from __future__ import annotations

import os
import signal
import sys
import time
from collections.abc import Callable

from ..crash import printing
from ..crash.record import Worker, living
from . import peers

__all__ = ["ExitJoin", "after_exit", "before_exit"]

_CLEANUP_SECONDS = 5.0
_START_SECONDS = 60.0


def _uncaught() -> BaseException | None:
    return getattr(sys, "last_value", None)


def before_exit() -> None:
    try:
        _let_interrupted_finish()
        # Locks lose their names next, and a child that is still starting could then not open them.
        starting = [
            worker for worker in living() if not worker.daemon and worker.report.descriptor is not None
        ]
        if sys.platform != "win32":
            _wait_until(
                starting, lambda worker: worker.said("running") or bool(worker.ending), _START_SECONDS
            )
    except KeyboardInterrupt:
        return  # A second Ctrl-C means "now".


def after_exit() -> None:
    printing.flush()
    peers.retire_ends()


def _let_interrupted_finish() -> None:
    """Give daemon workers that got Ctrl-C time for their `finally` blocks, ahead of termination."""
    daemons = [worker for worker in living() if worker.daemon]
    if not daemons:
        return
    interrupted = isinstance(_uncaught(), KeyboardInterrupt)
    # A worker notes the signal only once it is given a core.
    _wait_until(daemons, _got_ctrl_c, 0.5 if interrupted else 0.05)
    if interrupted and sys.platform != "win32":
        for worker in daemons:
            if worker.exitcode is None and worker.pid and not _got_ctrl_c(worker):
                os.kill(worker.pid, signal.SIGINT)  # It was sent to this process alone.
        _wait_until(daemons, _got_ctrl_c, 0.5)
    _wait_until([each for each in daemons if _got_ctrl_c(each)], lambda _: False, _CLEANUP_SECONDS)


def _got_ctrl_c(worker: Worker) -> bool:
    return worker.report.interrupted or worker.ending == "interrupt"


def _wait_until(workers: list[Worker], done: Callable[[Worker], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while workers and time.monotonic() < deadline:
        for worker in workers:
            worker.refresh()
        workers = [worker for worker in workers if worker.exitcode is None and not done(worker)]
        time.sleep(0.01)


class ExitJoin:
    """Looks after the children while the exiting parent waits for them."""

    def __init__(self) -> None:
        self._stuck_since: float | None = None

    def tick(self) -> None:
        for worker in living():
            worker.refresh()
            if worker.ending in ("error", "guard") and worker.awaited:
                printing.show(worker)
            elif worker.ending:
                worker.take()
        # A daemon thread may still be serving the children, unless the program has failed anyway.
        if (peers.has_other_threads() and _uncaught() is None) or not peers.all_blocked():
            self._stuck_since = None
        elif self._stuck_since is None:
            self._stuck_since = time.monotonic()
        elif time.monotonic() - self._stuck_since > peers.STUCK_SECONDS:
            for worker in living():
                worker.hang_up()
