"""Mark the pipe and the locks of a stock queue as a queue's. They are watched like any others."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from . import backlog
from .backend import Backend

__all__ = ["init"]


def init(backend: Backend, stock: Callable[..., None]) -> Callable[..., None]:
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        stock(self, *args, **kwargs)
        for name in ("_reader", "_writer", "_rlock", "_wlock", "_sem"):
            if end := getattr(getattr(self, name, None), "_winsafe_end", None):
                end.what, end.patient = "a queue", True
                if name == "_reader":
                    backlog.queues[end] = weakref.ref(self)

    return __init__
