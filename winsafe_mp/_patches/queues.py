"""Mark a stock queue's pipe and locks as a queue's, and keep its unread items from blocking the exit."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from typing import Any

from .._base.backend import Backend
from .._watch.ends import Channel
from .._watch.feeders import join_feeder
from .._watch.wait import WriteLock


def init(backend: Backend, stock: Callable[..., None]) -> Callable[..., None]:
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        stock(self, *args, **kwargs)
        for name in ("_reader", "_writer", "_rlock", "_wlock", "_sem"):
            if end := getattr(getattr(self, name, None), "_winsafe_end", None):
                end.channel, end.needs_failure = Channel.QUEUE, True
                if name == "_reader":
                    end.queue = weakref.ref(self)

    return __init__


def finalize_join(backend: Backend, stock: Callable[[Any], None]) -> Callable[[Any], None]:
    def _finalize_join(reference: Any) -> None:
        if (feeder := reference()) and feeder is not threading.current_thread():
            join_feeder(feeder, at_exit=backend.util.is_exiting())
        stock(reference)

    return _finalize_join


def feed(backend: Backend, stock: Callable[..., None]) -> Callable[..., None]:
    def _feed(buffer: Any, notempty: Any, send_bytes: Any, writelock: Any, *rest: Any) -> None:
        if writelock is not None and not hasattr(writelock, "_winsafe_end"):
            writelock = WriteLock(writelock, getattr(send_bytes, "__self__", None))
        stock(buffer, notempty, send_bytes, writelock, *rest)

    return _feed
