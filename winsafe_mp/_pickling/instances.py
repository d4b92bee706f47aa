"""Copy an instance as its memory would be copied, with no call of any method of its class."""

from __future__ import annotations

import enum
import types
from collections import OrderedDict, defaultdict, deque
from typing import Any, Generic

from .objects import attributes_of, is_written_in_python, slots_of
from .rebuild import native

_PICKLING = (
    "__reduce__",
    "__reduce_ex__",
    "__getstate__",
    "__setstate__",
    "__getnewargs__",
    "__getnewargs_ex__",
)


_BASES: tuple[Any, ...] = (OrderedDict, defaultdict, dict, list, deque, set, object)


def custom_pickling(kind: type) -> list[type] | None:
    """Return the classes that have a say in how a `kind` is pickled. None if it has state in native code."""
    in_c = [each for each in kind.__mro__ if not is_written_in_python(each)]
    if in_c[0] is kind or not {*in_c, native(kind, "__new__").__self__} <= {*_BASES, Generic}:
        return None
    return [each for each in kind.__mro__ if each not in in_c and not vars(each).keys().isdisjoint(_PICKLING)]


def copy_of_memory(value: Any) -> tuple[Any, ...]:
    """Return a `__reduce__` value that copies `value`. `custom_pickling` must give a list for its class."""
    kind = type(value)
    base = next(each for each in _BASES if issubclass(kind, each))
    items = (
        None
        if base is object
        else list(base.items(value) if issubclass(base, dict) else base.__iter__(value))
    )
    slots = slots_of(value) | ({"default_factory": value.default_factory} if base is defaultdict else {})
    attributes = attributes_of(value)
    # In a cycle, a set may hash the object before it is filled, so set its constant attributes first.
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
    value = native(kind, "__new__")(kind)
    if most_items is not None:
        deque.__init__(value, (), most_items)
    for name, each in attributes.items():
        is_slot = type(getattr(kind, name, None)) is types.MemberDescriptorType
        object.__setattr__(value, name, each) if is_slot else attributes_of(value).update({name: each})
    return value


def _fill(value: Any, state: tuple[dict[str, object] | None, dict[str, object], list[Any] | None]) -> None:
    attributes, slots, items = state
    if attributes is not None:  # Use this very dict: the program may refer to it too, as `vars(args)`.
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
