"""Keep a Manager alive for the workers that use it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from . import starting
from .backend import Backend

__all__ = ["reduce"]


def reduce(backend: Backend, stock: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def __reduce__(self: Any) -> Any:
        if (start := starting.current()) and not start.worker.daemon:
            start.worker.proxies.append(self)
        return stock(self)

    return __reduce__
