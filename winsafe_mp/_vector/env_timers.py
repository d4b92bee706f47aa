"""Tell when a wait for env workers is too long: by the timeout for one env, or else by `stall_report`."""

from __future__ import annotations

from collections.abc import Mapping

from .._base.timer import Timer
from .._crash.record import Worker
from .._watch.ends import TICK
from .._watch.stall import Stall


class EnvTimers:
    """Times each env's call by itself. Time suspended or waiting for `max_concurrency` does not count."""

    def __init__(self, doing: str, timeout: float | None) -> None:
        self._doing, self._timeout = doing, timeout
        self._running: Mapping[Worker, str] = {}
        self._timers: dict[Worker, Timer] = {}
        self._stall = Stall(doing)

    def overdue(self, running: Mapping[Worker, str]) -> list[Worker]:
        """Return the workers that are over the timeout. Call it often, with each busy worker and its env."""
        before, self._running = self._running, running
        if self._timeout is None:
            if running.items() - before.items():
                self._stall = Stall(self._doing)
            self._stall.tick(running)
            return []
        for worker, _ in running.items() - before.items():
            self._timers[worker] = Timer(self._timeout, longest_gap=3 * TICK)
        return [worker for worker in running if self._timers[worker].expired()]
