"""Link the two ends of each pipe, and follow them into the workers that they are given to."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from typing import Any

from .._base.backend import Backend
from .._base.this_process import this_process
from .._watch.ends import Channel, End


def pipe(backend: Backend, stock: Callable[..., Any]) -> Callable[..., Any]:
    def pipe(*args: Any, **kwargs: Any) -> Any:
        pair = stock(*args, **kwargs)
        first, second = (End(connection, Channel.PIPE, needs_failure=False) for connection in pair)
        first.far, second.far = second, first
        return pair

    return pipe


def wait(backend: Backend, stock: Callable[..., list[Any]]) -> Callable[..., list[Any]]:
    def wait(object_list: Iterable[Any], timeout: float | None = None) -> list[Any]:
        if timeout is not None and not this_process.takes_part_in_fork:
            return stock(object_list, timeout)
        objects = list(object_list)
        if timeout is not None:
            from .._crash.starting import senders, wait_from_ready

            return wait_from_ready(senders(objects), lambda seconds: stock(objects, seconds), timeout)
        if not objects or not all(hasattr(type(each), "_winsafe_read") for each in objects):
            return stock(objects, None)
        if ready := stock(objects, objects[0]._winsafe_end.tick):
            return ready
        from .._watch.wait import Wait

        with Wait(*(each._winsafe_end for each in objects)) as waiting:
            while not waiting.hopeless():
                if ready := stock(objects, waiting.seconds):
                    return ready
            if waiting.released:
                raise waiting.error()
        return stock(objects, 0) or objects  # Report all as ready, as at EOF. Their `recv()` then raises.

    return wait


def reducers(backend: Backend, stock: dict[type, Any]) -> dict[type, Any]:
    def reduce(connection: Any) -> tuple[Any, ...]:
        from .._watch.connection import reduce_end

        return reduce_end(backend, connection)

    stock[getattr(backend.connection, "PipeConnection" if sys.platform == "win32" else "Connection")] = reduce
    return stock
