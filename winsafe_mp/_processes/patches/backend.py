"""One of the two packages that we can protect, and the means to hook into it."""

from __future__ import annotations

import functools
import importlib
import sys
import types
import warnings
from collections.abc import Callable
from typing import Any

__all__ = ["BACKENDS", "Backend", "get_backend", "loaded_backends", "redirect"]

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

    def module(self, name: str) -> Any:
        return importlib.import_module(f"{self.name}.{name}")

    def missing(self, *names: str) -> str | None:
        """Return the first of the dotted `names` that does not exist."""
        for name in names:
            first, *rest = name.split(".")
            try:
                functools.reduce(getattr, rest, self.module(first))
            except (AttributeError, ImportError):
                return name
        return None

    def has(self, part: str, *names: str) -> bool:
        """Check that the dotted `names` exist. If not, warn that `part` stays as it is."""
        if name := self.missing(*names):
            warnings.warn(
                f"winsafe_mp does not know this version of {self.name} (it has no {name}), "
                f"so it leaves {part} unprotected. Upgrade winsafe_mp.",
                RuntimeWarning,
                stacklevel=2,
            )
        return name is None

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


def redirect(function: types.FunctionType, wrap: Callable[[Any], Callable[..., Any]]) -> None:
    """Make `function` itself call `wrap(copy of function)`, so that every earlier alias is covered too."""
    stock = types.FunctionType(
        function.__code__,
        function.__globals__,
        function.__name__,
        function.__defaults__,
        function.__closure__,
    )
    stock.__kwdefaults__ = function.__kwdefaults__

    def forward(*args: Any, _winsafe: Any, **kwargs: Any) -> Any:
        return _winsafe(*args, **kwargs)

    function.__code__ = forward.__code__
    function.__defaults__, function.__kwdefaults__ = None, {"_winsafe": wrap(stock)}
    vars(function)["__wrapped__"] = stock
