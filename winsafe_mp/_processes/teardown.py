"""End a set of processes in bounded time, without losing what they have queued."""

from __future__ import annotations

import time
import warnings
from collections.abc import Iterable
from typing import Any

from .._base import values
from .._watch.stopping import KILL_SECONDS, TERMINATE_SECONDS, stop
from .drain import Drain

_QUIET_SECONDS = 0.1


def shutdown(processes: Iterable[Any], queues: Iterable[Any] = (), *, timeout: float = 10.0) -> list[Any]:
    """Drain `queues` while `processes` finish; after `timeout` seconds terminate them, then kill them.

    A child cannot exit until what it has queued is read, so a plain `join()` can deadlock. Tell the
    workers to stop first, in your own way, and pass only the queues that this process reads.

    Returns:
        The items that were still queued: those of the first queue in order, then the second's, and so on.
    """
    deadline = time.monotonic() + values.seconds(timeout, "timeout")
    running = [each for each in _listed(processes, "processes") if _started(each)]
    drains = [Drain(each) for each in _listed(queues, "queues")]
    while (running := [each for each in running if each.is_alive()]) and time.monotonic() < deadline:
        if not _take(drains, min(deadline, time.monotonic() + 0.05)):
            running[0].join(0.005 if drains else min(0.1, max(deadline - time.monotonic(), 0)))
    stop(running)
    # What is left is finite, unless a process that was not listed goes on putting.
    last, limit = time.monotonic(), time.monotonic() + max(timeout, KILL_SECONDS)
    while drains and (now := time.monotonic()) < limit:
        if _take(drains, now + 0.05):
            last = time.monotonic()
        elif now - last > (TERMINATE_SECONDS if any(each.pending() for each in drains) else _QUIET_SECONDS):
            break
        else:
            time.sleep(0.002)
    for problem in (problem for each in drains for problem in each.problems):
        warnings.warn(f"During shutdown(), {problem}", RuntimeWarning, stacklevel=2)
    return [item for each in drains for item in each.items]


def _take(drains: list[Drain], until: float) -> bool:
    return any([each.take(until) for each in drains])  # noqa: C419 - every queue gets its turn.


def _listed(value: Iterable[Any], name: str) -> list[Any]:
    if hasattr(value, "is_alive") or hasattr(value, "put"):
        return [value]
    if not isinstance(value, Iterable):
        raise TypeError(f"shutdown() takes a list of {name}, not {value!r}.")
    return list(value)


def _started(process: Any) -> bool:
    if not hasattr(process, "terminate") or not hasattr(process, "is_alive"):
        raise TypeError(f"shutdown() takes processes as its first argument, not {process!r}.")
    try:
        return process.pid is not None
    except ValueError:  # It has been closed already.
        return False
