"""Suggest `warm_start` to a program that spends most of its time starting workers."""

from __future__ import annotations

import time

from .._base import log
from .._crash.record import Worker
from .._crash.report import Notice


class _SlowStarts:
    """Says once that workers which are started again and again spend most of the run in their imports."""

    def __init__(self) -> None:
        self._began = time.monotonic()
        self._last: Worker | None = None
        self._rounds, self._seconds = 0, 0.0

    def note(self, worker: Worker) -> None:
        """Count the last worker's import time if it has ended, so parallel workers count only once."""
        last, self._last = self._last, worker
        if last is None or last.exitcode is None or not last.said(Notice.RUNNING):
            return
        self._rounds += 1
        self._seconds += last.report.value(Notice.RUNNING)
        if self._rounds >= 2 and self._seconds > max(self._rounds, 5, (time.monotonic() - self._began) / 2):
            is_loader = last.role.startswith("DataLoader")
            log.tell_once(
                "note: most of this run's time has gone to new workers that import the same libraries again. "
                f"{'Pass persistent_workers=True to the DataLoader, or use' if is_loader else 'Use'} "
                "winsafe_mp.install(warm_start=True) or `winsafe-mp run --warm-start`."
            )


slow_starts = _SlowStarts()
