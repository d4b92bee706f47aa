"""The receiver's half of `by_value`. It imports little, since every worker that gets a lambda loads it."""

from __future__ import annotations

import abc
import builtins
import functools
import gc
import importlib
import linecache
import os
import sys
import types
import weakref
from typing import Any

from .stand_in import StandIn

# In a worker: the script's globals as it got them, by which we tell those that it has assigned since.
given: dict[str, object] = {}

_classes: weakref.WeakValueDictionary[str, type] = weakref.WeakValueDictionary()
_tokens: weakref.WeakKeyDictionary[type, str] = weakref.WeakKeyDictionary()
_unfilled: weakref.WeakSet[type] = weakref.WeakSet()
_NOTHING = object()


def script_globals() -> dict[str, Any]:
    """Return the globals that the script's functions see."""
    return _globals_of(sys.modules["__main__"])


@functools.lru_cache(maxsize=1)
def _globals_of(main: types.ModuleType) -> dict[str, Any]:
    copy = vars(main)
    if copy.get("__name__") == "__mp_main__":  # A spawned worker's `__main__` holds only a copy of them.
        given.update(copy)
        for each in gc.get_referrers(copy["__builtins__"]):
            other = type(each) is dict and each is not copy and each is not given
            if other and each.get("__name__") == "__mp_main__" and "__loader__" in each:
                return each  # type: ignore[no-any-return]
    return copy


def find(module: str, *path: str) -> Any:
    return functools.reduce(getattr, path, sys.modules.get(module) or importlib.import_module(module))


def bind(function: Any, owner: object) -> types.MethodType:
    return types.MethodType(function, owner)


def read_only(items: dict[Any, Any]) -> object:
    return types.MappingProxyType(items)


def cached(function: Any, parameters: dict[str, Any]) -> object:
    return functools.lru_cache(**parameters)(function)


def make_cell() -> types.CellType:
    return types.CellType()


def fill_cell(cell: types.CellType, contents: tuple[object]) -> None:
    (cell.cell_contents,) = contents


def make_function(
    code: types.CodeType, home: str | dict[str, Any], cells: tuple[types.CellType, ...] | None
) -> types.FunctionType:
    """`home` is the name of the module whose globals it uses, or globals of its own."""
    if isinstance(home, str):
        home = script_globals() if home == "__main__" else vars(find(home))
    home.setdefault("__builtins__", builtins)
    return types.FunctionType(code, home, None, None, cells)


def fill_function(function: types.FunctionType, state: tuple[Any, ...]) -> None:
    attributes, values, of_script, source, _submodules = state
    for name, value in attributes.items():
        setattr(function, name, value)
    if source:  # A notebook's cell, for tracebacks.
        linecache.cache.setdefault(function.__code__.co_filename, source)
    if not of_script:
        function.__globals__.update(values)
    elif function.__globals__ is script_globals():
        for name, value in values.items():
            if _own(name) is _NOTHING:
                function.__globals__[name] = value
    else:
        for name, value in values.items():
            own = _own(name) if prefers_own(name, value) else _NOTHING
            function.__globals__[name] = value if own is _NOTHING else own


def _own(name: str) -> object:
    own = script_globals().get(name, _NOTHING)
    return getattr(sys.modules["__main__"], name, _NOTHING) if own is _NOTHING else own


def prefers_own(name: str, sent: object) -> bool:
    """Should a function from a message see the receiver's global, and not the value that came with it?"""
    if isinstance(sent, StandIn) or sent is None or (type(sent) in (dict, list, set) and not sent):
        return True  # The sender has nothing to offer. An initializer may have filled ours.
    return script_globals().get(name, _NOTHING) is not given.get(name, _NOTHING)


def _cloudpickle_table(name: str) -> Any:
    """The stock vector envs send classes by cloudpickle, and what comes back must be of those classes."""
    return getattr(sys.modules.get("cloudpickle.cloudpickle"), f"_DYNAMIC_CLASS_TRACKER_BY_{name}", {})


def token_of(kind: type) -> str:
    """Name a class for every process that gets a copy of it."""
    token = _tokens.setdefault(kind, _cloudpickle_table("CLASS").get(kind) or os.urandom(16).hex())
    _classes[token] = kind
    return token


def make_class(token: str, meta: Any, name: str, bases: tuple[type, ...], body: dict[str, Any]) -> Any:
    """Return the class of `token`, empty if it is new here.

    It gets the attributes of a finished class, so the code that made those must not run again.
    """
    kind: Any = _classes.get(token) or _cloudpickle_table("ID").get(token)
    if kind is not None:
        return kind
    new = abc.ABCMeta.__new__ if issubclass(meta, abc.ABCMeta) else _native(meta, "__new__")
    copies = {
        each
        for base in bases
        for each in base.__mro__
        if each in _tokens or each.__module__ in ("__main__", "__mp_main__")
    }
    hooks = {each: vars(each)["__init_subclass__"] for each in copies if "__init_subclass__" in vars(each)}
    for each in hooks:
        type.__setattr__(each, "__init_subclass__", classmethod(lambda kind: None))
    try:
        kind = new(meta, name, bases, body)
        _native(meta, "__init__")(kind, name, bases, body)
    finally:
        for each, hook in hooks.items():
            type.__setattr__(each, "__init_subclass__", hook)
    _classes[token], _tokens[kind] = kind, token
    _unfilled.add(kind)
    return kind


def _native(kind: type, method: str) -> Any:
    """Return the nearest version of `method` that is not written in Python."""
    versions = (vars(each).get(method) for each in kind.__mro__)
    return next(
        each
        for each in versions
        if isinstance(each, (types.BuiltinFunctionType, types.WrapperDescriptorType))
    )


def set_attribute(owner: object, name: str, value: object) -> None:
    """Set it without a metaclass's own `__setattr__`, which has had its say in the sender."""
    _native(type(owner), "__setattr__")(owner, name, value)


def fill_class(kind: type, state: tuple[dict[str, object], list[type]]) -> None:
    if kind not in _unfilled:
        return  # This process had it already, and may have changed it since.
    attributes, virtual_subclasses = state
    for name, value in attributes.items():
        set_attribute(kind, name, value)
    for each in virtual_subclasses:
        kind.register(each)  # type: ignore[attr-defined]
    _unfilled.discard(kind)


def make_member(kind: Any, value: object, base: Any, arguments: tuple[object, ...]) -> object:
    """Return the member of an enum that has `value`, or an empty one if the enum is still being filled."""
    return base.__new__(kind, *arguments) if kind in _unfilled else kind(value)


def fill_member(member: object, state: dict[str, object]) -> None:
    if type(member) in _unfilled:
        vars(member).update(state)
