"""Which functions and classes can be found by name, and which names their code uses."""

from __future__ import annotations

import dis
import functools
import sys
import types
from collections.abc import Iterator
from typing import Any

__all__ = [
    "MAIN",
    "assigned_globals",
    "global_names",
    "has_name",
    "is_definition",
    "is_library",
    "is_scripts",
    "is_scripts_definition",
    "mentioned_names",
]

MAIN = ("__main__", "__mp_main__")  # The script's name in the parent, and in a spawned worker.

_CACHED = type(functools.cache(len))


def is_definition(value: object) -> bool:
    return issubclass(type(value), (type, types.FunctionType, _CACHED))


def is_scripts(scope: dict[str, Any]) -> bool:
    return scope.get("__name__") in MAIN


def is_scripts_definition(value: Any) -> bool:
    return is_definition(value) and value.__module__ in MAIN


def is_library(module: str) -> bool:
    """Is this module installed or Python's own, and so no part of the user's program?"""
    path = str(getattr(sys.modules.get(module), "__dict__", {}).get("__file__"))
    return module not in MAIN and (module.partition(".")[0] in sys.stdlib_module_names or "-packages" in path)


def has_name(definition: Any) -> bool:
    """Would pickle find this very object under its name?"""
    found: Any = sys.modules.get(definition.__module__)
    for name in getattr(definition, "__qualname__", "").split("."):
        found = getattr(found, name, None)
    return found is definition


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)


@functools.lru_cache(maxsize=4096)
def _uses(code: types.CodeType) -> tuple[tuple[str, str], ...]:
    steps = (step for each in _codes(code) for step in dis.get_instructions(each))
    return tuple(
        (each.opname, each.argval) for each in steps if "_GLOBAL" in each.opname or each.opname == "LOAD_NAME"
    )


def global_names(code: types.CodeType) -> list[str]:
    return list(dict.fromkeys(name for _, name in _uses(code)))


def assigned_globals(code: types.CodeType) -> list[str]:
    return [name for operation, name in _uses(code) if not operation.startswith("LOAD_")]


def mentioned_names(code: types.CodeType) -> set[str]:
    """Return the names of globals and of attributes."""
    return {name for each in _codes(code) for name in each.co_names}
