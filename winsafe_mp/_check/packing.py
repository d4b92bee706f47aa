"""Pickle a value with the pickler under test."""

from __future__ import annotations

import io
import pickle
from typing import Any

from .._pickling.parts import is_shared
from .._pickling.publish import set_aside
from .._processes import get_backend

__all__ = ["PICKLERS", "pack"]

PICKLERS = ("cloudpickle", "pickle", "dill")


def pack(value: object, pickler: str, shared: list[object] | None = None) -> bytes:
    """Queues and locks go into `shared`, as in `dumps_by_value`."""
    if pickler == "cloudpickle":
        from .._pickling.picklers import dumps_by_value

        return dumps_by_value(value, shared=shared)
    base: Any = get_backend(
        "multiprocess" if pickler == "dill" else "multiprocessing"
    ).reduction.ForkingPickler

    class Careful(base):  # type: ignore[misc]
        def reducer_override(self, each: Any) -> Any:
            # This sees every object, even one that `locate` could not reach.
            name = getattr(each, "name", None) if isinstance(each, io.IOBase) else None
            if name not in (None, "<stdout>", "<stderr>") and (each.closed or each.writable()):
                raise pickle.PicklingError(f"{name} is an open file, which loading could wipe")
            return set_aside(each, shared) if shared is not None and is_shared(each) else NotImplemented

    file = io.BytesIO()
    Careful(file).dump(value)
    return file.getvalue()
