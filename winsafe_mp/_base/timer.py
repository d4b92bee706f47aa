"""The one timer for "has this been stuck for too long?"."""

from __future__ import annotations

import time

CLEANUP_SECONDS = 5  # For a daemon worker to finish a write, after Ctrl-C or its parent's death.


class Timer:
    """Counts the time between calls of `expired()`, which the caller makes often.

    A gap over `longest_gap` means that the machine slept or the job was suspended, so the excess is ignored.
    """

    def __init__(self, seconds: float, longest_gap: float = 2.0) -> None:
        self.seconds, self._longest_gap = seconds, longest_gap
        self.reset()

    def reset(self) -> None:
        self.elapsed, self._last = 0.0, time.monotonic()

    def expired(self) -> bool:
        now = time.monotonic()
        self.elapsed += min(now - self._last, self._longest_gap)
        self._last = now
        return self.elapsed >= self.seconds
