"""The script's globals, and in a worker, which of them it has assigned itself since its start."""

from __future__ import annotations

import contextlib
import functools
import gc
import sys
import types
from collections.abc import Iterator
from typing import Any

# In a worker: the id, the length and the value of each global of the script, as the worker first had it.
# A global that no longer matches has been assigned by the worker itself.
_given: dict[str, tuple[int, int | None, object]] = {}


NOTHING = object()


def script_globals() -> dict[str, Any]:
    """Return the globals that the script's functions see."""
    names = vars(sys.modules["__main__"])
    return _real_globals() if names.get("__name__") == "__mp_main__" else names


@functools.cache
def _real_globals() -> dict[str, Any]:
    """Find the script's real globals in a spawned worker, whose `__main__` holds only a copy of them."""
    copy = vars(sys.modules["__main__"])
    for each in copy.values():
        if type(each) is types.FunctionType and each.__globals__.get("__name__") == "__mp_main__":
            return each.__globals__
    for each in gc.get_referrers(copy["__builtins__"]):
        if (
            type(each) is dict
            and each is not copy
            and each.get("__name__") == "__mp_main__"
            and "__loader__" in each
        ):
            return each
    return copy


@contextlib.contextmanager
def noting_given_globals() -> Iterator[None]:
    """Note the script's globals for `has_assigned`. Forget them after the block, so they can be freed."""
    for name, value in list(vars(sys.modules["__main__"]).items()):
        note_given(name, value)
    try:
        yield
    finally:
        _given.clear()
        _real_globals.cache_clear()


def note_given(name: str, value: object) -> None:
    # Keep the value, so that its id is not reused, unless it has a `__del__`: a dropped pipe must close.
    _given[name] = id(value), _length(value), None if hasattr(type(value), "__del__") else value


def has_assigned(name: str) -> bool:
    """Has this worker assigned, or resized, that global since it was given it?"""
    own = script_globals().get(name, NOTHING)
    return (id(own), _length(own)) != _given.get(name, (id(NOTHING), None))[:2]


def _length(value: Any) -> int | None:
    return len(value) if type(value) in (dict, list, set) else None
