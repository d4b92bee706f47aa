"""The receiver's half of `by_value`. It imports little, since every worker that gets a lambda loads it."""

from __future__ import annotations

import abc
import builtins
import contextlib
import enum
import functools
import gc
import importlib
import linecache
import os
import sys
import types
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator
from typing import Any, Generic

from .._base.own_code import is_own_module
from .substitutes import StandIn

# In a worker: the id, the length and the value of each global of the script, as the worker first had it.
# A global that no longer matches has been assigned by the worker itself.
_given: dict[str, tuple[int, int | None, object]] = {}

_classes: weakref.WeakValueDictionary[str, type] = weakref.WeakValueDictionary()
_tokens: weakref.WeakKeyDictionary[type, str] = weakref.WeakKeyDictionary()
_unfilled: weakref.WeakSet[type] = weakref.WeakSet()
_NOTHING = object()
ask_parent: Callable[[str], None] | None = None  # In a plain spawn: for a global that no message can bring.

# A function's attributes, and if it is from a notebook, the source of its cell, for tracebacks.
FunctionDetails = tuple[dict[str, object], Any]


def script_globals() -> dict[str, Any]:
    """Return the globals that the script's functions see."""
    names = vars(sys.modules["__main__"])
    return _real_globals() if names.get("__name__") == "__mp_main__" else names


@functools.cache
def _real_globals() -> dict[str, Any]:
    """A spawned worker's `__main__` holds only a copy of the globals that its import has made."""
    copy = vars(sys.modules["__main__"])
    for each in copy.values():
        if type(each) is types.FunctionType and each.__globals__.get("__name__") == "__mp_main__":
            return each.__globals__
    for each in gc.get_referrers(copy["__builtins__"]):
        if (
            type(each) is dict
            and each is not copy
            and each.get("__name__") == "__mp_main__"
            and "__loader__" in each
        ):
            return each
    return copy


@contextlib.contextmanager
def noting_given_globals() -> Iterator[None]:
    """For as long as a worker runs. After that, nothing here may keep the script's objects alive."""
    for name, value in list(vars(sys.modules["__main__"]).items()):
        note_given(name, value)
    try:
        yield
    finally:
        _given.clear()
        _real_globals.cache_clear()


def note_given(name: str, value: object) -> None:
    # Keeping the value keeps its id from being used again. But a pipe must still close when it is dropped.
    _given[name] = id(value), _length(value), None if hasattr(type(value), "__del__") else value


def _length(value: Any) -> int | None:
    return len(value) if type(value) in (dict, list, set) else None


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
            if _own(name, value) is _NOTHING:
                function.__globals__[name] = value
    else:
        for name, value in values.items():
            own = _own(name, value) if prefers_own(name, value) else _NOTHING
            function.__globals__[name] = value if own is _NOTHING else own


def _own(name: str, sent: object) -> object:
    """Return the receiver's own value of one of the script's globals, or `_NOTHING`."""
    if type(sent) is StandIn and name not in script_globals() and ask_parent:
        ask_parent(name)
    return script_globals().get(name, _NOTHING)


def prefers_own(name: str, sent: object) -> bool:
    """Should a function from a message see the receiver's global, and not the value that came with it?"""
    own = script_globals().get(name, _NOTHING)
    return type(sent) is StandIn or (id(own), _length(own)) != _given.get(name, (id(_NOTHING), None))[:2]


def _cloudpickle_table(name: str) -> Any:
    """The stock vector envs send classes by cloudpickle, and what comes back must be of those classes."""
    return getattr(sys.modules.get("cloudpickle.cloudpickle"), f"_DYNAMIC_CLASS_TRACKER_BY_{name}", {})


def token_of(kind: type) -> str:
    """Return a random name for a class, by which every process that gets it twice knows it for the same."""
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
    own = {
        each for base in bases for each in base.__mro__ if each in _tokens or is_own_module(each.__module__)
    }
    hooks = {each: vars(each)["__init_subclass__"] for each in own if "__init_subclass__" in vars(each)}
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


# Copying an instance as its memory would be copied, with no call of any method of its class

_PICKLING = (
    "__reduce__",
    "__reduce_ex__",
    "__getstate__",
    "__setstate__",
    "__getnewargs__",
    "__getnewargs_ex__",
)
_BASES: tuple[Any, ...] = (OrderedDict, defaultdict, dict, list, deque, set, object)


def is_written_in_python(kind: type) -> bool:
    return kind.__flags__ & (3 << 8) == 2 << 8  # A heap type that is not immutable.


def custom_pickling(kind: type) -> list[type] | None:
    """Return the classes that have a say in how a `kind` is pickled. None if it has state in native code."""
    native = [each for each in kind.__mro__ if not is_written_in_python(each)]
    if native[0] is kind or not {*native, _native(kind, "__new__").__self__} <= {*_BASES, Generic}:
        return None
    return [
        each for each in kind.__mro__ if each not in native and not vars(each).keys().isdisjoint(_PICKLING)
    ]


def attributes_of(value: object) -> dict[str, Any]:
    try:
        return found if issubclass(type(found := object.__getattribute__(value, "__dict__")), dict) else {}
    except AttributeError:
        return {}


def slots_of(value: object) -> dict[str, object]:
    found = {}
    for kind in filter(is_written_in_python, type(value).__mro__):
        for name, slot in vars(kind).items() if "__slots__" in vars(kind) else ():
            if type(slot) is types.MemberDescriptorType:
                with contextlib.suppress(AttributeError):  # It is not set.
                    found[name] = slot.__get__(value)
    return found


def copy_of_memory(value: Any) -> tuple[Any, ...]:
    """Return the recipe for an instance of a class for which `custom_pickling` gives a list."""
    kind = type(value)
    base = next(each for each in _BASES if issubclass(kind, each))
    items = (
        None
        if base is object
        else list(base.items(value) if issubclass(base, dict) else base.__iter__(value))
    )
    slots = slots_of(value) | ({"default_factory": value.default_factory} if base is defaultdict else {})
    attributes = attributes_of(value)
    # A set that one of its attributes leads to may ask for its hash before it is filled.
    for_hash = {**attributes, **slots} if _has_own_hash(kind) else {}
    for_hash = {name: each for name, each in for_hash.items() if _is_constant(each)}
    state = attributes if kind.__dictoffset__ else None, slots, items
    return _empty, (kind, for_hash, value.maxlen if base is deque else None), state, None, None, _fill


def _has_own_hash(kind: Any) -> bool:
    return type(kind.__hash__) is types.FunctionType


def _is_constant(value: Any) -> bool:
    if type(value) in (tuple, frozenset):
        return all(map(_is_constant, value))
    return value is None or issubclass(type(value), (int, float, str, bytes, enum.Enum))


def _empty(kind: type, attributes: dict[str, object], most_items: int | None) -> object:
    value = _native(kind, "__new__")(kind)
    if most_items is not None:
        deque.__init__(value, (), most_items)
    for name, each in attributes.items():
        is_slot = type(getattr(kind, name, None)) is types.MemberDescriptorType
        object.__setattr__(value, name, each) if is_slot else attributes_of(value).update({name: each})
    return value


def _fill(value: Any, state: tuple[dict[str, object] | None, dict[str, object], list[Any] | None]) -> None:
    attributes, slots, items = state
    if attributes is not None:  # The very dictionary, which the program may have too, as `vars(args)`.
        object.__setattr__(value, "__dict__", attributes)
    for name, each in slots.items():
        object.__setattr__(value, name, each)
    if items:
        base = next(each for each in _BASES if isinstance(value, each))
        add = base.__setitem__ if issubclass(base, dict) else base.add if base is set else base.append
        for each in items:
            add(value, *each) if issubclass(base, dict) else add(value, each)


def set_plain_state(value: object, state: Any) -> None:
    """Do what `pickle` does for a class with no `__setstate__`."""
    attributes, slots = state if isinstance(state, tuple) and len(state) == 2 else (state, None)
    attributes_of(value).update(attributes or {})
    for name, each in (slots or {}).items():
        setattr(value, name, each)
