"""One of the two packages that we can protect, and the means to hook into it."""

from __future__ import annotations

import functools
import importlib
import os
import sys
from collections.abc import Callable
from typing import Any

BACKENDS = ("multiprocessing", "multiprocess")


class _Modules:
    """A backend's modules, as attributes that import them."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def __getattr__(self, name: str) -> Any:
        return self._backend.module(name)


class Backend:
    def __init__(self, name: str) -> None:
        self.name = name
        self.attach: Callable[[str], Backend] | None = None  # What has patched it. A child calls that too.
        self.modules = _Modules(self)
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

    def starts_directly(self) -> bool:
        """Is a child the process that is started? After `set_executable`, that may be a launcher."""
        known = (sys.executable, getattr(sys, "_base_executable", sys.executable))
        return os.fsdecode(self.module("spawn").get_executable()) in known

    def reducers(self) -> dict[type, Callable[[Any], Any]]:
        """Return the backend's own ways to pickle pipes, sockets, shared memory and the like."""
        return dict(self.reduction.ForkingPickler._extra_reducers)

    def add_faults_to(
        self, error: Exception, roots: list[tuple[str, object]], pickler: str, *, at_start: bool
    ) -> None:
        if not sys.is_finalizing():  # Nothing can be imported then.
            from .._pickling.explain import add_faults_to

            add_faults_to(error, roots, pickler, at_start=at_start, carried=self.reducers())

    def __reduce__(self) -> tuple[Any, ...]:
        return get_backend, (self.name,)


@functools.cache
def get_backend(name: str) -> Backend:
    return Backend(name)


def loaded_backends() -> list[Backend]:
    return [get_backend(name) for name in BACKENDS if name in sys.modules]
