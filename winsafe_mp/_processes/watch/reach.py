"""Which objects can a piece of running code get at?

The walk follows references as the garbage collector does, but enters a module only by the names that
some code on the way mentions. Otherwise everything would reach everything. In an installed library it
follows the data that a function names, but not the functions that it calls: with torch loaded, those would
take it through 300,000 objects.
"""

from __future__ import annotations

import gc
import itertools
import os
import sys
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any
from weakref import ref

__all__ = ["handed_to", "reachable"]

_MOST = 1_000_000
_MOST_IF_QUICK = 20_000
_WIDEST_AT_FORK = 2048  # A replay buffer among the arguments must not slow the start.
# Their globals list every thread, process and queue, but only to keep track of them.
_BOOKKEEPERS = frozenset({"threading", "multiprocessing", "multiprocess", "winsafe_mp", "weakref"})


def reachable(roots: Iterable[object], wanted: Collection[int], *, quick: bool = False) -> set[int]:
    """Return the ids among `wanted` that `roots` may lead to. If the walk is too long, that is all."""
    found: set[int] = set()
    if wanted:
        for count, value in enumerate(_walk(roots, wanted, thorough=True)):
            if id(value) in wanted:
                found.add(id(value))
            if count > (_MOST_IF_QUICK if quick else _MOST) or len(found) == len(wanted):
                return set(wanted)
    return found


def handed_to(process: object, wanted: Collection[int]) -> set[int]:
    """Return the ids among `wanted` that a forked child is plainly meant to use. It may miss some."""
    if not wanted:
        return set()
    walk = _walk([type(process), *vars(process).values()], wanted, thorough=False)
    return {id(value) for value in itertools.islice(walk, _MOST_IF_QUICK) if id(value) in wanted}


def _walk(roots: Iterable[object], wanted: Collection[int], *, thorough: bool) -> Iterator[object]:
    modules = [each for each in list(sys.modules.values()) if issubclass(type(each), ModuleType)]
    # The values keep temporary objects alive, or their ids would be used again.
    seen: dict[int, object] = {id(each): each for each in (sys.modules, *map(_namespace, modules))}
    pending = deque(roots)
    while pending:
        value = pending.popleft()
        if id(value) not in seen and (gc.is_tracked(value) or id(value) in wanted or _holds(value)):
            seen[id(value)] = value
            yield value
            if thorough:
                pending.extend(_parts(value))
            else:
                pending.extend(itertools.islice(_plain_parts(value), _WIDEST_AT_FORK))


def _holds(value: object) -> bool:
    """The collector does not track a running frame, nor a container of objects that it does not track."""
    return type(value) in (FrameType, dict, tuple)


def _parts(value: Any) -> Iterable[object]:
    kind = type(value)
    if kind is FunctionType:
        own = [value.__closure__, value.__defaults__, value.__kwdefaults__, value.__dict__]
        named = _named(value.__code__, value.__globals__)
        return [*own, *(filter(_is_data, named) if _installed(value.__globals__) else named)]
    if issubclass(kind, type) and _installed(_home(value)):
        return list(filter(_is_data, vars(value).values()))
    if kind is FrameType:
        own = [] if value.f_locals is value.f_globals else list(value.f_locals.values())
        return [*own, *_named(value.f_code, value.f_globals)]
    if kind is ref:
        return [value()]
    # An abstract class remembers every class that it was ever compared with.
    return () if issubclass(kind, ModuleType) or kind.__name__ == "_abc_data" else gc.get_referents(value)


def _home(kind: type) -> dict[str, Any]:
    module = sys.modules.get(str(getattr(kind, "__module__", "")))
    return _namespace(module) if issubclass(type(module), ModuleType) else {}


def _installed(namespace: dict[str, Any]) -> bool:
    """Are these the globals of the standard library, or of a package that was installed and is no script?"""
    package = str(namespace.get("__name__")).partition(".")[0]
    if package in ("__main__", "__mp_main__"):
        return False
    return package in sys.stdlib_module_names or "-packages" + os.sep in str(namespace.get("__file__"))


def _is_data(value: object) -> bool:
    return not issubclass(type(value), (FunctionType, type, property, staticmethod, classmethod))


def _plain_parts(value: Any) -> Iterable[object]:
    kind = type(value)
    if kind is FunctionType and value.__module__ not in ("__main__", "__mp_main__"):
        return [value.__closure__, value.__defaults__, value.__kwdefaults__]
    if issubclass(kind, type) and value.__module__ not in ("__main__", "__mp_main__"):
        return ()
    # Another Process object keeps its own ends as attributes, and those are not for this child.
    return () if hasattr(kind, "_Popen") else _parts(value)


def _namespace(module: object) -> dict[str, Any]:
    names: dict[str, Any] = object.__getattribute__(module, "__dict__")  # `vars()` would load a lazy module.
    return names


def _named(code: CodeType, namespace: dict[str, Any]) -> Iterator[object]:
    """Yield the globals that `code` mentions, and what it mentions in the modules that it uses."""
    if str(namespace.get("__name__")).partition(".")[0] in _BOOKKEEPERS:
        return
    names = set(_names(code))
    spaces, entered = [namespace, sys.modules], set()  # The second is for an `import` inside the code.
    for space in spaces:
        for value in filter(lambda each: each is not None, map(space.get, names)):
            if not issubclass(type(value), ModuleType):
                yield value
            elif id(value) not in entered:
                entered.add(id(value))
                spaces.append(_namespace(value))


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
