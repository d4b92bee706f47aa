"""Which functions and classes can be found by name, and which names their code uses."""

from __future__ import annotations

import dis
import functools
import sys
import types
from collections.abc import Iterator
from typing import Any

from .._base.own_code import MAIN

_CACHED = type(functools.cache(len))


def is_definition(value: object) -> bool:
    return issubclass(type(value), (type, types.FunctionType, _CACHED))


def is_scripts(scope: dict[str, Any]) -> bool:
    return scope.get("__name__") in MAIN


def is_scripts_definition(value: Any) -> bool:
    return is_definition(value) and value.__module__ in MAIN


def has_name(definition: Any) -> bool:
    """Would pickle find this very object under its name?"""
    module = str(definition.__module__)
    found: Any = sys.modules.get(module)
    if found is None and module.startswith("numpy."):  # NumPy loads some of its modules only on demand.
        found = getattr(sys.modules.get("numpy"), module.partition(".")[2], None)
    for name in getattr(definition, "__qualname__", "").split("."):
        found = getattr(found, name, None)
    return found is definition


def codes_in(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from codes_in(constant)


@functools.lru_cache(maxsize=4096)
def _uses(code: types.CodeType) -> tuple[tuple[str, str], ...]:
    steps = (step for each in codes_in(code) for step in dis.get_instructions(each))
    return tuple(
        (each.opname, each.argval) for each in steps if "_GLOBAL" in each.opname or each.opname == "LOAD_NAME"
    )


def global_names(code: types.CodeType) -> list[str]:
    return list(dict.fromkeys(name for _, name in _uses(code)))


def assigned_globals(code: types.CodeType) -> list[str]:
    return [name for operation, name in _uses(code) if not operation.startswith("LOAD_")]


def mentioned_names(code: types.CodeType) -> set[str]:
    """Return the names of globals, attributes and imported modules, and the texts that `getattr` may get."""
    names = set(code.co_names)
    for each in code.co_consts:
        if type(each) is str:
            names.add(each)
        elif type(each) is types.CodeType:
            names |= mentioned_names(each)
    return names
