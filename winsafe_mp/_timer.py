"""The one timer for "has this been stuck for too long?"."""

from __future__ import annotations

import time

__all__ = ["Timer"]

_LONGEST_GAP = 2.0


class Timer:
    """Counts the time between calls of `expired()`, which the caller makes at least once a second.

    A longer gap means that the machine slept or the job was suspended, so most of it is left out.
    """

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.reset()

    def reset(self) -> None:
        self.elapsed, self._last = 0.0, time.monotonic()

    def expired(self) -> bool:
        now = time.monotonic()
        self.elapsed += min(now - self._last, _LONGEST_GAP)
        self._last = now
        return self.elapsed >= self.seconds
