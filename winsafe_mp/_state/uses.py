"""Follow the program's code that a process or a task leads to, and find the globals that it reads."""

from __future__ import annotations

import gc
import sys
from collections.abc import Collection, Iterable, Mapping
from types import FunctionType, ModuleType
from typing import Any

from .._base.own_code import MAIN, is_own_module, namespace_of
from .._base.stack import callers, module_of
from .._pickling.definitions import assigned_globals, global_names, mentioned_names
from .._pickling.objects import ATOMS, walk
from .checksums import Key, scope_of

_MOST_FOLLOWED = 2000


def named_by_callers(module: str) -> set[Key]:
    """Return each name that the program's running functions mention, as if it were a global of `module`."""
    codes = (each.f_code for each in callers() if is_own_module(module_of(each)))
    return {
        (module, name) for code in codes if code.co_filename != "<string>" for name in mentioned_names(code)
    }


def used_by(work: object, keys: Collection[Key], attributes: set[str]) -> set[Key]:
    """Return those of `keys` that `work` may read and does not assign.

    `attributes` are the names that the code which this worker runs has been seen to mention. This adds more.
    """
    scopes = {id(scope_of(module)): module for module, _ in keys}
    found, assigned = set[object](), set[object]()
    # The own modules and classes that it uses: the module, the prefix of their names, their attributes, and
    # whether a library may call any of those, as it may if the class is built on one of the library's.
    holders: list[tuple[str, str, Mapping[str, Any], bool]] = []

    def parts_of(value: Any) -> Iterable[object]:
        if (kind := type(value)) is FunctionType:
            yield from (value.__closure__, value.__defaults__)
            if is_own_module(value.__globals__.get("__name__")):
                module, names = scopes.get(id(value.__globals__)), global_names(value.__code__)
                found.update((module, name) for name in names)
                assigned.update((module, name) for name in assigned_globals(value.__code__))
                attributes.update(mentioned_names(value.__code__))
                yield from map(value.__globals__.get, names)
                yield from map(sys.modules.get, value.__code__.co_names)  # Modules that it imports.
        elif issubclass(kind, ModuleType):
            if is_own_module(name := namespace_of(value).get("__name__", "")):
                holders.append((name, "", namespace_of(value), False))
        elif issubclass(kind, type):
            own = [each for each in value.__mro__[:-1] if is_own_module(each.__module__)]
            for each in own:
                module = "__main__" if each.__module__ in MAIN else each.__module__
                holders.append((module, f"{each.__name__}.", vars(each), len(own) < len(value.__mro__) - 1))
        else:
            yield from (kind, *gc.get_referents(value)[:20])

    def is_new(value: object) -> bool:
        return type(value) not in ATOMS and id(value) not in seen

    pending, seen = [work], dict[int, object]()
    while pending and len(seen) < _MOST_FOLLOWED:
        for each in walk(pending, lambda each: filter(is_new, parts_of(each)), _MOST_FOLLOWED - len(seen)):
            seen[id(each)] = each
        pending = []
        for module, prefix, scope, is_open in holders:
            found.update((module, prefix + name) for name in attributes)
            names = [name for name in scope if is_open or name in attributes or (prefix and name[:2] == "__")]
            pending += filter(is_new, map(scope.get, names))
    return {key for key in keys if key in found and key not in assigned}
