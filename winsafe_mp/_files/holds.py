"""How the calling thread is to wait for held files: not at all, or with one timeout for many calls."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager

_thread = threading.local()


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
