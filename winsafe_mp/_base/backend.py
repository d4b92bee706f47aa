"""`multiprocessing`, or its copy `multiprocess`, which pickles with dill. We protect both alike."""

from __future__ import annotations

import functools
import importlib
import os
import sys
from collections.abc import Callable
from typing import Any

BACKENDS = ("multiprocessing", "multiprocess")


class Backend:
    """Each module of the package is an attribute, which is imported when it is first read."""

    def __init__(self, name: str) -> None:
        self.name, self.uses_dill = name, name == "multiprocess"

    def __getattr__(self, module: str) -> Any:
        if module.startswith("_"):
            raise AttributeError(module)
        return vars(self).setdefault(module, importlib.import_module(f"{self.name}.{module}"))

    def starts_directly(self) -> bool:
        """Does spawn create the worker itself? After `set_executable`, it may create a launcher."""
        known = (sys.executable, getattr(sys, "_base_executable", sys.executable))
        return os.fsdecode(self.spawn.get_executable()) in known

    def is_importing_script(self) -> bool:
        """Is this a worker in which the stock spawn is importing the script?"""
        return hasattr(self.process.current_process(), "_inheriting")

    def reducers(self) -> dict[type, Callable[[Any], Any]]:
        """Return the backend's own ways to pickle pipes, sockets, shared memory and the like."""
        self.connection  # noqa: B018 - importing it adds those for pipes.
        return dict(self.reduction.ForkingPickler._extra_reducers)

    def __reduce__(self) -> tuple[Any, ...]:
        return get_backend, (self.name,)


@functools.cache
def get_backend(name: str) -> Backend:
    return Backend(name)


def loaded_backends() -> list[Backend]:
    return [get_backend(name) for name in BACKENDS if name in sys.modules]
