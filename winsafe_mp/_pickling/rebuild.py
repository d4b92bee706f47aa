"""The receiver's half of `by_value`. It imports little, since every worker that gets a lambda loads it."""

from __future__ import annotations

import abc
import builtins
import functools
import importlib
import linecache
import os
import sys
import types
import weakref
from typing import Any

from .._base.own_code import is_own_module
from .._base.this_process import this_process
from . import main_globals
from .main_globals import NOTHING, script_globals
from .substitutes import StandIn

_classes: weakref.WeakValueDictionary[str, type] = weakref.WeakValueDictionary()
_tokens: weakref.WeakKeyDictionary[type, str] = weakref.WeakKeyDictionary()
_unfilled: weakref.WeakSet[type] = weakref.WeakSet()

# A function's attributes, and if it is from a notebook, the source of its cell, for tracebacks.
FunctionDetails = tuple[dict[str, object], Any]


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


def set_details(function: types.FunctionType, details: FunctionDetails) -> None:
    attributes, source = details
    for name, value in attributes.items():
        setattr(function, name, value)
    if source:
        linecache.cache.setdefault(function.__code__.co_filename, source)


def fill_function(function: types.FunctionType, state: tuple[Any, ...]) -> None:
    details, values, of_script, _submodules = state
    set_details(function, details)
    if not of_script:
        function.__globals__.update(values)
    elif function.__globals__ is script_globals():
        for name, value in values.items():
            if _own_value(name, value) is NOTHING:
                function.__globals__[name] = value
    else:
        for name, value in values.items():
            # A value that the receiver has assigned itself wins over the one in the message.
            own = (
                _own_value(name, value)
                if type(value) is StandIn or main_globals.has_assigned(name)
                else NOTHING
            )
            function.__globals__[name] = value if own is NOTHING else own


def _cloudpickle_table(name: str) -> Any:
    """Return a table of cloudpickle's classes. A class that a stock vector env sent must return as itself."""
    return getattr(sys.modules.get("cloudpickle.cloudpickle"), f"_DYNAMIC_CLASS_TRACKER_BY_{name}", {})


def class_id(kind: type) -> str:
    """Return a random id for a class, so that a process which gets the class twice makes it only once."""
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
    new = abc.ABCMeta.__new__ if issubclass(meta, abc.ABCMeta) else native(meta, "__new__")
    own = {
        each for base in bases for each in base.__mro__ if each in _tokens or is_own_module(each.__module__)
    }
    hooks = {each: vars(each)["__init_subclass__"] for each in own if "__init_subclass__" in vars(each)}
    for each in hooks:
        type.__setattr__(each, "__init_subclass__", classmethod(lambda kind: None))
    try:
        kind = new(meta, name, bases, body)
        native(meta, "__init__")(kind, name, bases, body)
    finally:
        for each, hook in hooks.items():
            type.__setattr__(each, "__init_subclass__", hook)
    _classes[token], _tokens[kind] = kind, token
    _unfilled.add(kind)
    return kind


def native(kind: type, method: str) -> Any:
    """Return the nearest version of `method` that is not written in Python."""
    versions = (vars(each).get(method) for each in kind.__mro__)
    return next(
        each
        for each in versions
        if isinstance(each, (types.BuiltinFunctionType, types.WrapperDescriptorType))
    )


def set_attribute(owner: object, name: str, value: object) -> None:
    """Set an attribute without a Python `__setattr__` of the metaclass, which has run in the sender."""
    native(type(owner), "__setattr__")(owner, name, value)


def is_unfilled(kind: type) -> bool:
    return kind in _unfilled


def fill_class(kind: type, state: tuple[dict[str, object], list[type]]) -> None:
    if kind not in _unfilled:
        return  # This process had it already, and may have changed it since.
    attributes, virtual_subclasses = state
    for name, value in attributes.items():
        set_attribute(kind, name, value)
    for each in virtual_subclasses:
        kind.register(each)  # type: ignore[attr-defined]
    _unfilled.discard(kind)


def make_member(kind: Any, name: str, value: object, base: Any, arguments: tuple[object, ...]) -> object:
    """Return the member of an enum, or an empty one if the enum is still being filled."""
    if kind in _unfilled:
        return base.__new__(kind, *arguments)
    return kind.__members__[name] if name in kind.__members__ else kind(value)


def fill_member(member: object, state: dict[str, object]) -> None:
    if type(member) in _unfilled:
        vars(member).update(state)


def _own_value(name: str, sent: object) -> object:
    """Return the receiver's own value of one of the script's globals, or `NOTHING`."""
    if type(sent) is StandIn and name not in script_globals() and this_process.ask_parent:
        this_process.ask_parent(name)
    return script_globals().get(name, NOTHING)
