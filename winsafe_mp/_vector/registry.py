"""Take the parent's Gymnasium env ids to the workers, which do not run the code that registered them."""

from __future__ import annotations

import copy
import functools
import pickle
import re
import sys
import warnings
from typing import Any

from .. import _log

__all__ = ["pack_specs", "register_specs"]


class _Later:
    """An entry point that is unpickled on first use, so that an unused id imports nothing."""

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
        return _Later, (self._data,)


def pack_specs(shared: list[object]) -> dict[str, bytes]:
    from .._pickling.picklers import dumps_by_value

    packed = {}
    for name, spec in getattr(sys.modules.get("gymnasium"), "registry", {}).items():
        try:
            spec = copy.copy(spec)
            for field in ("entry_point", "vector_entry_point"):
                if callable(entry := getattr(spec, field, None)):
                    setattr(spec, field, _Later(dumps_by_value(entry, shared=shared)))
            packed[name] = dumps_by_value(spec, shared=shared)
        except Exception as error:  # It matters only if a factory asks for this id.
            _log.warning(f"the env id {name!r} stays in the parent, because it cannot be pickled: {error!r}")
    return packed


def register_specs(packed: dict[str, bytes]) -> None:
    if not packed:
        return
    import gymnasium

    # An env's package registers its ids again when it is imported, and that is no news.
    names = "|".join(map(re.escape, packed))
    warnings.filterwarnings("ignore", rf".*Overriding environment ({names}) already in registry")
    for name, data in packed.items():
        try:
            gymnasium.registry[name] = pickle.loads(data)
        except Exception as error:
            _log.warning(f"the env id {name!r} cannot be registered in a worker: {error!r}")
