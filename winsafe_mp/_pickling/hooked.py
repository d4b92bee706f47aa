"""Give a pickler that is not ours a hook that sees each object first."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any


def hooked_pickler(base: type, file: object, hook: Callable[[Any], Any]) -> Any:
    """Return a `base` pickler for `file`. `hook` gives a `__reduce__` value, or None to let `base` act."""
    pickler = _subclass(base)(file)
    pickler.hook = hook
    return pickler


@functools.cache
def _subclass(base: Any) -> Any:
    class HookedPickler(base):  # type: ignore[misc]
        def reducer_override(self, value: object) -> Any:
            theirs = getattr(base, "reducer_override", None)
            return self.hook(value) or (theirs(self, value) if theirs else NotImplemented)

    return HookedPickler
