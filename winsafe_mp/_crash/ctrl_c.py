"""Ctrl-C reaches every process. If this one has had it, its workers' `KeyboardInterrupt` is not printed."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Iterator

_COUNTS_FOR = 10.0  # Seconds.
_noted_at: list[float] = []


def note_interrupt() -> None:
    _noted_at[:] = [time.monotonic()]


@contextlib.contextmanager
def noting_interrupt() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        note_interrupt()
        raise


def interrupted_here() -> bool:
    errors = sys.exc_info()[1], getattr(sys, "last_value", None)
    lately = any(time.monotonic() - each < _COUNTS_FOR for each in _noted_at)
    return lately or any(isinstance(each, KeyboardInterrupt) for each in errors)
