"""End processes, and wait until they have let go of their files."""

from __future__ import annotations

import sys
import time
from collections.abc import Sequence
from typing import Any

TERMINATE_SECONDS = 2.0
KILL_SECONDS = 5.0


def stop(processes: Sequence[Any]) -> None:
    """Terminate `processes`, and kill those that ignore it."""
    for method, seconds in (("terminate", TERMINATE_SECONDS), ("kill", KILL_SECONDS)):
        alive = [each for each in processes if each.is_alive()]
        for each in alive:
            getattr(each, method)()
        deadline = time.monotonic() + seconds
        for each in alive:
            each.join(max(deadline - time.monotonic(), 0))
            _await_death(each, deadline)


def _await_death(process: Any, deadline: float) -> None:
    """Wait for the real end: before 3.12, Windows's `join()` after `terminate()` returns with files open."""
    from multiprocessing.connection import wait

    if process.exitcode is not None and sys.platform == "win32":
        wait([process.sentinel], max(deadline - time.monotonic(), 0))
