"""Have the receiver of a pickle call a function."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

__all__ = ["Call"]


class Call:
    """Unpickles as the result of `function(*args)`."""

    def __init__(self, function: Callable[..., object], *args: object) -> None:
        self._call = function, args

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call
