"""What this process remembers about held files. Each call of `open` reads it, so it imports little."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

# By the functions on the stack: the waits of deletions that have failed there. See `clean_up`.
clean_ups: dict[object, Any] = {}
_thread = threading.local()
still_held: set[str] = set()  # Droppable files whose last change was dropped.
deleted: deque[Any] = deque(maxlen=4096)  # The latest files that this process has deleted.
unemptied: dict[int, Any] = {}  # By the id of an open file that still has its old content. See `unemptied`.
with_kept_rows: set[str] = set()  # Files whose appends this process has kept beside them. See `kept_rows`.
KEPT_ROWS = ".unsaved-rows"  # Added to the name of such a file.


def mark_free(path: str | None) -> None:
    """Note a write that worked, so that the next hold of a droppable file is waited for again."""
    if path and still_held:
        still_held.discard(os.path.abspath(path))


@contextmanager
def bypass(timeout: float | None = None) -> Iterator[None]:
    """Make the functions that `install()` wraps fail at once in this thread, for code with its own loop."""
    before = bypassed(), enclosing_timeout()
    _thread.bypass, _thread.timeout = True, timeout
    try:
        yield
    finally:
        _thread.bypass, _thread.timeout = before


@contextmanager
def one_deadline() -> Iterator[None]:
    """Let all waits of this thread in this block share one timeout."""
    before, _thread.waited = getattr(_thread, "waited", None), time_waited()
    try:
        yield
    finally:
        _thread.waited = before


def time_waited() -> list[float]:
    """Return the list, to add to, of how long each wait in the current `one_deadline` block has taken."""
    waited: list[float] | None = getattr(_thread, "waited", None)
    return [] if waited is None else waited


def is_in_long_call() -> bool:
    """Is this thread in a `one_deadline` block?"""
    return getattr(_thread, "waited", None) is not None


def bypassed() -> bool:
    return getattr(_thread, "bypass", False)


def enclosing_timeout() -> float | None:
    """Return the timeout of the `retry_io` call that this thread is in, if it has one."""
    return getattr(_thread, "timeout", None)
