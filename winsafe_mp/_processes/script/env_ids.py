"""Take the parent's Gymnasium and Gym env ids to a worker, which may never register them itself."""

from __future__ import annotations

import copy
import functools
import sys
from collections.abc import Callable
from types import FrameType, ModuleType
from typing import TYPE_CHECKING, Any

from ... import _log
from ..._on_import import when_imported
from ..._pickling.call import Call
from ..._pickling.names import MAIN
from ..._redirect import redirect
from .restore import Unit, load

if TYPE_CHECKING:
    from .snapshot import Snapshot

__all__ = ["pack_env_ids"]


class _Later:
    """An entry point that is unpickled on first use, so that an unused id imports nothing."""

    def __init__(self, unit: Unit) -> None:
        self._unit = unit

    @functools.cached_property
    def _real(self) -> Any:
        return load(self._unit)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._real(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._real, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial, (self._real,)


def pack_env_ids(snapshot: Snapshot) -> list[Call]:
    """Return what a worker must call to get the ids."""
    libraries = [name for name in ("gymnasium", "gym") if f"{name}.envs.registration" in sys.modules]
    packages = {name.partition(".")[0] for name in list(sys.modules)} - set(MAIN) if libraries else set()
    return [
        Call(when_imported, name, functools.partial(_register, _pack(snapshot, sys.modules[name]), packages))
        for name in libraries
    ]


def _specs(library: ModuleType) -> Any:
    registry = library.envs.registration.registry
    return registry if isinstance(registry, dict) else registry.env_specs  # Gym before 0.24.


def _pack(snapshot: Snapshot, library: ModuleType) -> dict[str, Unit]:
    units = {}
    for name, spec in list(_specs(library).items()):
        try:
            spec = copy.copy(spec)
            for field in ("entry_point", "vector_entry_point"):
                if callable(entry := getattr(spec, field, None)):
                    setattr(spec, field, Call(_Later, snapshot.copy_of(entry)))
            units[name] = snapshot.copy_of(spec)
        except Exception as error:  # It matters only if a factory asks for this id.
            _log.warning(f"the env id {name!r} stays in the parent, because it cannot be pickled: {error!r}")
    return units


def _register(units: dict[str, Unit], packages: set[str], library: ModuleType) -> None:
    for name, unit in units.items():
        try:
            _specs(library)[name] = load(unit)
        except Exception as error:
            _log.warning(f"the env id {name!r} cannot be registered in a worker: {error!r}")

    def keep_parents_ids(stock: Callable[..., None]) -> Callable[..., None]:
        def register(id: str, *args: Any, **kwargs: Any) -> None:
            # The parent has run this import, and may have registered the id again since.
            if id not in units or _importing() not in packages:
                stock(id, *args, **kwargs)

        return register

    redirect(library.envs.registration.register, keep_parents_ids)


def _importing() -> str | None:
    """Name the package whose import is running."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return frame and str(frame.f_globals.get("__name__")).partition(".")[0]
