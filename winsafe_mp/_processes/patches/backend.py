"""One of the two packages that we can protect, and the means to hook into it."""

from __future__ import annotations

import functools
import importlib
import os
import sys
from collections.abc import Callable
from typing import Any

__all__ = ["BACKENDS", "Backend", "get_backend", "loaded_backends"]

BACKENDS = ("multiprocessing", "multiprocess")


class Backend:
    def __init__(self, name: str) -> None:
        self.name = name
        self.attached = False
        self.pickler = "dill" if name == "multiprocess" else "pickle"
        self.process: Any = self.module("process")
        self.context: Any = self.module("context")
        self.reduction: Any = self.module("reduction")
        self.util: Any = self.module("util")
        self.connection: Any = self.module("connection")

    def full_name(self, module: str) -> str:
        return "concurrent.futures.process" if module == "futures" else f"{self.name}.{module}"

    def module(self, name: str) -> Any:
        return importlib.import_module(self.full_name(name))

    def find(self, name: str) -> Any:
        first, *rest = name.split(".")
        return functools.reduce(getattr, rest, self.module(first))

    def missing(self, *needs: str) -> str | None:
        """Return the first of `needs` that is not met. They are spelled as in the table of patches."""
        for need in needs:
            name, _, attribute = need.partition(":")
            name, _, parameters = name.rstrip(")").partition("(")
            try:
                found = self.find(name)
            except (AttributeError, ImportError):
                return need
            while hasattr(found, "__wrapped__"):
                found = found.__wrapped__
            if attribute or parameters:
                code = getattr(found, "__code__", None)
                if not code or not ", ".join(code.co_varnames).startswith(parameters):
                    return need
                if attribute and attribute not in code.co_names:
                    return need
        return None

    def starts_directly(self) -> bool:
        """Is a child the process that is started? After `set_executable`, that may be a launcher."""
        known = (sys.executable, getattr(sys, "_base_executable", sys.executable))
        return os.fsdecode(self.module("spawn").get_executable()) in known

    def reducers(self) -> dict[type, Callable[[Any], Any]]:
        """Return the backend's own ways to pickle pipes, sockets, shared memory and the like."""
        return dict(self.reduction.ForkingPickler._extra_reducers)

    def explain(
        self, error: Exception, roots: list[tuple[str, object]], pickler: str, *, at_start: bool
    ) -> None:
        if not sys.is_finalizing():  # Nothing can be imported then.
            from ..._pickling.explain import explain

            explain(error, roots, pickler, at_start=at_start, carried=self.reducers())

    def __reduce__(self) -> tuple[Any, ...]:
        return get_backend, (self.name,)


@functools.cache
def get_backend(name: str) -> Backend:
    return Backend(name)


def loaded_backends() -> list[Backend]:
    return [get_backend(name) for name in BACKENDS if name in sys.modules]
