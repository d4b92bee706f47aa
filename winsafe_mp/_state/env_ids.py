"""Send a worker the ids of Gymnasium's and gym's envs. A vector env's workers always get them."""

from __future__ import annotations

import copy
import functools
import pickle
import sys
import types
from collections.abc import Callable
from typing import Any

from .._base.patching import replace
from .._base.stack import callers, package_of
from .._pickling.substitutes import Call
from .library_table import on_import


def env_ids(pickle_apart: Callable[[object], bytes]) -> list[Call]:
    calls = []
    for library in ("gymnasium", "gym"):
        if f"{library}.envs.registration" in sys.modules:
            specs = {name: copy.copy(each) for name, each in _specs(sys.modules[library]).items()}
            for spec in specs.values():
                for field in ("entry_point", "vector_entry_point"):
                    if callable(entry := getattr(spec, field, None)):
                        setattr(spec, field, Call(_EntryPoint, pickle_apart(entry)))
            packages = {name.partition(".")[0] for name in list(sys.modules)} - {"__main__", "__mp_main__"}
            calls.append(on_import(library, _register, pickle_apart(specs), packages))
    return calls


def _specs(library: types.ModuleType) -> Any:
    registry = library.envs.registration.registry
    return registry if isinstance(registry, dict) else registry.env_specs  # Gym before 0.24.


class _EntryPoint:
    """A pickled env entry point. It is unpickled on first use, so that an unused id imports nothing."""

    def __init__(self, data: bytes) -> None:
        self._data = data

    @functools.cached_property
    def _real(self) -> Any:
        return pickle.loads(self._data)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._real(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._real, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial, (self._real,)


def _register(data: bytes, packages: set[str], library: types.ModuleType) -> None:
    _specs(library).update(specs := pickle.loads(data))

    def keep_parents_ids(stock: Callable[..., None]) -> Callable[..., None]:
        def register(id: str, *args: Any, **kwargs: Any) -> None:
            # Skip an id that the parent sent: it ran this import too, and may have changed the id since.
            if id not in specs or _importing() not in packages:
                stock(id, *args, **kwargs)

        return register

    replace(library.envs.registration, "register", keep_parents_ids, aliased=True)


def _importing() -> str | None:
    """Name the package whose import is running."""
    return next((package_of(each) for each in callers() if each.f_code.co_name == "<module>"), None)
