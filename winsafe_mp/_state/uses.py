"""Follow the code that a process or a task leads to, and find the globals that it reads."""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from types import CodeType, FunctionType, ModuleType
from typing import Any

from .._base.own_code import MAIN, is_own_module, namespace_of
from .._base.stack import callers, module_of
from .._pickling.definitions import assigned_globals, global_names, is_definition, mentioned_names
from .._pickling.objects import ATOMS, walk
from .checksums import Key, scope_of


class Reach:
    """The functions that some work may call, judged by the names in their code.

    Args:
        attributes: The names that the code has been seen to mention. This adds more.
        is_followed: Tells the modules whose code is looked into.
        names_of: Gives the globals that a function's code may use.
        most: How many objects one `add` looks at.

    Attributes:
        seen: Each object that has been reached, by its id.
        holders: The modules and classes among them: the module, the prefix of their names, their attributes,
            and the names that a library may call, because a base class of its has them too.
    """

    def __init__(
        self,
        attributes: set[str],
        is_followed: Callable[[Any], bool] = is_own_module,
        names_of: Callable[[CodeType], Iterable[str]] = global_names,
        most: int = 2000,
    ) -> None:
        self.attributes, self._is_followed, self._names_of, self._most = (
            attributes,
            is_followed,
            names_of,
            most,
        )
        self.functions: list[FunctionType] = []
        self.seen: dict[int, object] = {}
        self.holders: list[tuple[str, str, Mapping[str, Any], set[str]]] = []

    def add(self, *work: object) -> Reach:
        pending, most = list(filter(self._is_new, work)), len(self.seen) + self._most
        while pending and (left := most - len(self.seen)) > 0:
            for each in walk(pending, lambda each: filter(self._is_new, self._parts_of(each)), left):
                self.seen[id(each)] = each
            pending = []
            for _, prefix, scope, overridden in self.holders:
                named = (
                    name
                    for name in list(scope)
                    if name in self.attributes or name in overridden or _is_implied(name, prefix)
                )
                pending += filter(self._is_new, map(scope.get, named))
        return self

    def forget_data(self) -> None:
        """Let go of all but code, so that no task's data or env is kept alive."""
        self.seen = {
            key: each
            for key, each in self.seen.items()
            if is_definition(each) or issubclass(type(each), ModuleType)
        }

    def _is_new(self, value: object) -> bool:
        return type(value) not in ATOMS and id(value) not in self.seen

    def _parts_of(self, value: Any) -> Iterator[object]:
        if (kind := type(value)) is FunctionType:
            yield from (value.__closure__, value.__defaults__)
            if self._is_followed(value.__globals__.get("__name__")):
                self.functions.append(value)
                self.attributes.update(mentioned_names(value.__code__))
                yield from map(value.__globals__.get, self._names_of(value.__code__))
                yield from map(sys.modules.get, value.__code__.co_names)  # Modules that it imports.
        elif issubclass(kind, ModuleType):
            if self._is_followed(name := namespace_of(value).get("__name__", "")):
                self.holders.append((name, "", namespace_of(value), set()))
        elif issubclass(kind, type):
            bases = [each for each in value.__mro__[:-1] if self._is_followed(each.__module__)]
            overridden = {name for each in value.__mro__[:-1] if each not in bases for name in vars(each)}
            for each in bases:
                module = "__main__" if each.__module__ in MAIN else each.__module__
                self.holders.append((module, f"{each.__name__}.", vars(each), overridden))
        else:
            yield from (kind, *gc.get_referents(value)[: self._most // 100])


def _is_implied(name: str, of_class: object) -> bool:
    """Does Python call it with no mention in the code? What only makes a text is left out."""
    return name == "__getattr__" or bool(
        of_class and name[:2] == "__" and name not in ("__str__", "__repr__")
    )


def named_by_callers(module: str) -> set[Key]:
    """Return each name that the program's running functions mention, as if it were a global of `module`."""
    codes = (each.f_code for each in callers() if is_own_module(module_of(each)))
    return {
        (module, name) for code in codes if code.co_filename != "<string>" for name in mentioned_names(code)
    }


def used_by(work: object, keys: Collection[Key], attributes: set[str]) -> set[Key]:
    """Return those of `keys` that `work` may read and does not assign."""
    scopes, reach = {id(scope_of(module)): module for module, _ in keys}, Reach(attributes).add(work)
    found: set[object] = {
        (module, prefix + name) for module, prefix, *_ in reach.holders for name in attributes
    }
    assigned = set[object]()
    for function in reach.functions:
        module = scopes.get(id(function.__globals__))
        found.update((module, name) for name in global_names(function.__code__))
        assigned.update((module, name) for name in assigned_globals(function.__code__))
    return {key for key in keys if key in found and key not in assigned}
