"""Let lambdas, closures and local classes through queues and pipes, and explain what still cannot go."""

from __future__ import annotations

import io
import sys
from collections.abc import Callable
from typing import Any

from .._base.backend import Backend

_SMALL = 2048  # Bytes. A pickler that has written more has grown, and is not kept for reuse.


def dumps(backend: Backend, stock: Callable[..., Any]) -> Callable[..., Any]:
    # Reuse picklers: making one costs more than a small message. That offsets the cost of watching pipes.
    kind = backend.reduction.ForkingPickler
    stock_init = kind.__init__ if kind.__init__.__module__ == kind.__module__ else None
    idle: list[tuple[Any, io.BytesIO]] = []
    finalizing = sys.is_finalizing

    def with_pickle(cls: Any, obj: object, protocol: int | None = None) -> Any:
        if finalizing():  # A `__del__` may call this after Python has closed the idle files.
            return stock(cls, obj, protocol)
        is_plain = cls is kind and protocol is None and cls.__init__ is stock_init
        try:
            pickler, file = (idle if is_plain else []).pop()
            pickler.dispatch_table = cls._copyreg_dispatch_table | cls._extra_reducers
        except IndexError:
            pickler = cls(file := io.BytesIO(), protocol)
        try:
            pickler.dump(obj)
        except Exception as error:
            from .._pickling.messages import by_value, may_go_by_value

            if not may_go_by_value(error, pickler, [("", obj)]):
                raise
        else:
            if not is_plain or file.tell() > _SMALL:
                return file.getbuffer()
            data = file.getvalue()
            file.truncate(file.seek(0))
            pickler.clear_memo()
            idle.append((pickler, file))
            return memoryview(data)
        return by_value(pickler, obj, protocol)

    def with_dill(cls: type, obj: object, *args: Any, **kwargs: Any) -> Any:
        try:
            return stock(cls, obj, *args, **kwargs)
        except Exception as error:
            if not finalizing():
                from .._pickling.messages import name_faults

                name_faults(error, [("", obj)], at_start=False, backend=backend)
            raise

    return with_dill if backend.uses_dill else with_pickle
