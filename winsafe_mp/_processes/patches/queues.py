"""A stock queue's pipe and locks are watched like any others. This marks them, and lets the exit end."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from ..watch.join import join_feeder
from . import backlog
from .backend import Backend

__all__ = ["finalize_join", "init"]


def init(backend: Backend, stock: Callable[..., None]) -> Callable[..., None]:
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        stock(self, *args, **kwargs)
        for name in ("_reader", "_writer", "_rlock", "_wlock", "_sem"):
            if end := getattr(getattr(self, name, None), "_winsafe_end", None):
                end.what, end.patient = "a queue", True
                if name == "_reader":
                    backlog.queues[end] = weakref.ref(self)

    return __init__


def finalize_join(backend: Backend, stock: Callable[[Any], None]) -> Callable[[Any], None]:
    def _finalize_join(reference: Any) -> None:
        if backend.util.is_exiting() and (feeder := reference()):
            join_feeder(feeder)
        stock(reference)

    return _finalize_join
