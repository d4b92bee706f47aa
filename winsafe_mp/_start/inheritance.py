"""A forked child has all of its parent's pipes and proxies. Find those that it is likely to use."""

from __future__ import annotations

import gc
from collections.abc import Iterable
from types import FunctionType, ModuleType
from typing import Any

from .._base.own_code import is_own_module
from .._pickling.definitions import global_names
from .._pickling.objects import ATOMS, walk

_MOST_FOLLOWED = 20_000  # A replay buffer among the arguments must not slow the start.


def reached_from(process: object) -> set[int]:
    """Return the ids of what the target and the arguments of `process` lead to.

    The result is a guess. It decides which worker an error message names, and never that a wait is ended.
    """
    roots = _followed([type(process), *vars(process).values()])
    return set(map(id, walk(roots, lambda each: _followed(_parts_of(each)), _MOST_FOLLOWED)))


def _followed(values: Iterable[object]) -> Iterable[object]:
    """Yield the values to search. Skip `Process` objects: their pipes are not meant for this child."""
    for value in values:
        if not ((kind := type(value)) in ATOMS or issubclass(kind, ModuleType) or hasattr(kind, "_Popen")):
            yield value


def _parts_of(value: Any) -> Iterable[object]:
    if type(value) is FunctionType:
        named = global_names(value.__code__) if is_own_module(value.__module__) else ()
        return value.__closure__, value.__defaults__, *map(value.__globals__.get, named)
    if issubclass(type(value), type):
        return list(vars(value).values()) if is_own_module(value.__module__) else ()
    return gc.get_referents(value)[: _MOST_FOLLOWED // 10]
