"""The child's half of `dumps_by_value`. It stands apart so that a child need not import cloudpickle."""

from __future__ import annotations

import sys
from typing import Any, TypeVar

__all__ = ["publish", "set_aside", "shared"]

T = TypeVar("T")

shared: list[object] = []  # The queues and locks that this process was started with.


def set_aside(value: object, aside: list[object]) -> tuple[Any, ...]:
    """In the parent: return a recipe that finds `value` in the child's `shared`."""
    if not any(each is value for each in aside):
        aside.append(value)
    return _shared_at, (next(index for index, each in enumerate(aside) if each is value),)


def _shared_at(index: int) -> object:
    return shared[index]


def publish(value: T, copied: list[Any]) -> T:
    """Put copies of the script's classes and functions in `__main__`, so that results can name them."""
    for each in copied:
        vars(sys.modules["__main__"]).setdefault(each.__qualname__, each)
    return value
