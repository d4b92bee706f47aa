"""Take one object apart as a pickler would, and name each part as a programmer would."""

from __future__ import annotations

import contextlib
import copyreg
import functools
import gc
import io
import pickle
import sys
import types
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from .._base.own_code import is_own_module
from .definitions import global_names, has_name, is_definition
from .objects import ATOMS, attributes_of, slots_of

# A format for the step in the path, the value to put in it, and the part itself.
Part = tuple[str, object, object]


def parts_of(value: Any, pickler: str) -> Iterable[Part]:
    """Return what `pickler` would go on to pickle. Raise what it would, if it refuses `value` itself."""
    kind = type(value)
    if kind is list or kind is tuple:
        return _indexed(value)
    if kind is dict:
        return _items(value.items())
    if kind is set or kind is frozenset:
        return ((".<member>", None, each) for each in value)
    if kind is types.FunctionType or issubclass(kind, type):
        return _definition(value, pickler)
    if kind is types.MethodType:
        owner = [(".__self__", None, value.__self__)]
        return owner if pickler == "pickle" else [*owner, (".__func__", None, value.__func__)]
    if kind is functools.partial:
        keywords = ((".keywords[{!r}]", name, each) for name, each in value.keywords.items())
        arguments = ((".args[{}]", index, each) for index, each in enumerate(value.args))
        return [(".func", None, value.func), *arguments, *keywords, *_attributes(vars(value))]
    if (numpy := sys.modules.get("numpy")) and kind is numpy.ndarray:  # Reducing one would copy its data.
        if not value.dtype.hasobject:
            return ()
        return (
            ("[{}]", ", ".join(map(str, place)) or "()", each) for place, each in numpy.ndenumerate(value)
        )
    if pickler != "pickle":
        if issubclass(kind, types.ModuleType):
            return ()
        if kind is property:
            return [(".fget", None, value.fget), (".fset", None, value.fset), (".fdel", None, value.fdel)]
        if kind is staticmethod or kind is classmethod:
            return [("", None, value.__func__)]
    try:
        return _reduced(value, pickler)
    except Exception:
        if pickler != "dill":
            raise
    import dill

    dill.dumps(value)  # dill can pickle locks, files and more. Only loading them can do harm.
    return ()


def held_by(value: Any, width: int) -> Iterator[Part]:
    """Yield the attributes of `value` and at most `width` items, without running the program's code."""
    kind = type(value)
    with contextlib.suppress(Exception):  # A proxy may raise anything, and it is only a name that is sought.
        if kind is types.FunctionType:
            yield from _captured(value, with_globals=False)
        elif kind in (types.MethodType, functools.partial, getattr(sys.modules.get("numpy"), "ndarray", 0)):
            yield from islice(parts_of(value, "winsafe_mp"), width)
        elif issubclass(kind, type):
            yield from _attributes(dict(vars(value)) if is_own_module(value.__module__) else {})
        elif not issubclass(kind, (types.ModuleType, types.FrameType)):
            names = {**attributes_of(value), **slots_of(value)}
            for group in ("_modules", "_parameters"):  # Where a torch module keeps some of its attributes.
                names.update(held if isinstance(held := names.pop(group, None), dict) else {})
            yield from _attributes(names)
            if issubclass(kind, dict):
                yield from _items(list(islice(dict.items(value), width)))
            elif base := next((each for each in (list, tuple, deque) if issubclass(kind, each)), None):
                items = list(islice(base.__iter__(value), width))
                yield from _attributes(dict(zip(getattr(kind, "_fields", ()), items, strict=False)))
                yield from _indexed(items)
            elif not names or is_definition(value):  # Only the garbage collector sees into a set or a cache.
                yield from ((".<part>", None, each) for each in gc.get_referents(value)[:width])


def _indexed(values: Iterable[object]) -> Iterator[Part]:
    return (("[{}]", index, each) for index, each in enumerate(values))


def _items(pairs: Iterable[tuple[object, object]]) -> Iterator[Part]:
    for key, each in pairs:
        if type(key) not in ATOMS:
            yield ".<key>", None, key
        yield "[{!r}]", key, each


def _attributes(state: dict[Any, object]) -> Iterator[Part]:
    return ((".{}", name, each) for name, each in state.items())


def _definition(value: Any, pickler: str) -> Iterable[Part]:
    if pickler == "pickle":
        pickle.dumps(value)
        return ()
    import cloudpickle

    if pickler == "winsafe_mp" and has_name(value):
        return ()
    if cloudpickle.CloudPickler(io.BytesIO()).reducer_override(value) is NotImplemented:
        return ()  # It goes by name.
    if isinstance(value, type):
        if value.__module__ == "builtins":
            return ()
        from .recipes import class_attributes

        own = class_attributes(value)
        return [*_attributes(own), *((".__bases__[{}]", *pair) for pair in enumerate(value.__bases__))]
    return _captured(value, with_globals=pickler == "cloudpickle")


def _captured(function: types.FunctionType, *, with_globals: bool) -> Iterator[Part]:
    code = function.__code__
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            yield ".<closure {!r}>", name, cell.cell_contents
        except ValueError:
            continue  # A variable that is not assigned yet.
    defaults = function.__defaults__ or ()
    names = code.co_varnames[: code.co_argcount][-len(defaults) :]
    for name, each in [*zip(names, defaults, strict=False), *(function.__kwdefaults__ or {}).items()]:
        yield ".<default {!r}>", name, each
    if with_globals:
        for name in global_names(code):
            if name in function.__globals__:
                yield ".<global {!r}>", name, function.__globals__[name]
    yield from _attributes(vars(function))


def _reduced(value: Any, pickler: str) -> Iterable[Part]:
    table: Any = copyreg.dispatch_table
    if pickler == "cloudpickle":
        import cloudpickle

        table = cloudpickle.CloudPickler.dispatch_table
    elif pickler == "winsafe_mp":
        from .recipes import RECIPES, find_singleton

        if find_singleton(value) or (is_definition(value) and has_name(value)):
            return ()
        if is_definition(value):
            return [(".__wrapped__", None, value.__wrapped__)]
        table = RECIPES if type(value) in RECIPES else table
    reducer = table.get(type(value))
    recipe = reducer(value) if reducer else value.__reduce_ex__(4)
    if isinstance(recipe, str):
        pickle.dumps(value)
        return ()
    _, arguments, state, elements, pairs = (*recipe, None, None, None)[:5]
    if isinstance(value, tuple):
        fields = getattr(value, "_fields", None)
        parts = list(_attributes(dict(zip(fields, value, strict=False))) if fields else _indexed(value))
    else:
        parts = [*_indexed(elements or ()), *_items(pairs or ())]
    if isinstance(state, tuple) and len(state) == 2 and isinstance(state[1], dict):  # A class with slots.
        state, slots = state
        parts += _attributes(slots)
    parts += _attributes(state) if isinstance(state, dict) else [(".<state>", None, state)]
    # What a class hands to its constructor is often one of its attributes, and is best called that.
    names = {id(each): name for name, each in getattr(value, "__dict__", {}).items()}
    for index, each in enumerate(arguments or ()):
        if each is type(value):
            parts.append((".__class__", None, each))
        elif isinstance(value, BaseException):
            parts.append((".args[{}]", index, each))
        else:
            parts.append((".{}", names[id(each)], each) if id(each) in names else (".<state>", None, each))
    return parts
