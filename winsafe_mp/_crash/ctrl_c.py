"""Note Ctrl-C in this process. It reaches the workers too, whose `KeyboardInterrupt` is then not printed."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Iterator

from .._base.this_process import this_process

_COUNTS_FOR = 10.0  # Seconds.


def note_interrupt() -> None:
    this_process.interrupted_at = time.monotonic()


@contextlib.contextmanager
def noting_interrupt() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        note_interrupt()
        raise


def interrupted_here() -> bool:
    errors = sys.exc_info()[1], getattr(sys, "last_value", None)
    lately = (then := this_process.interrupted_at) is not None and time.monotonic() - then < _COUNTS_FOR
    return lately or any(isinstance(each, KeyboardInterrupt) for each in errors)
