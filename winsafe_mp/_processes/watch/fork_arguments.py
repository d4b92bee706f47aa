"""Find the pipe ends and queues that a forked child is given. Nothing is pickled, so we must look."""

from __future__ import annotations

import functools
import itertools
import types
from collections import deque
from collections.abc import Iterable
from typing import Any

from .peers import End

__all__ = ["find_ends"]

_DEEPEST, _WIDEST, _MOST = 6, 2048, 20_000  # A replay buffer among the arguments must not slow the start.
_PLAIN = (str, bytes, int, float, type(None), type, types.ModuleType)


def find_ends(process: object) -> list[End]:
    ends, seen = [], {id(process)}
    pending = deque((part, 1) for part in _parts(process))
    while pending:
        value, depth = pending.popleft()
        if issubclass(type(value), _PLAIN) or id(value) in seen:
            continue
        seen.add(id(value))
        attributes = _attributes(value)
        if isinstance(end := attributes.get("_winsafe_end"), End):
            ends.append(end)
        # Another Process object keeps its own ends as attributes, and those are not for this child.
        elif depth < _DEEPEST and len(seen) < _MOST and "_popen" not in attributes:
            pending.extend((part, depth + 1) for part in itertools.islice(_parts(value), _WIDEST))
    return ends


def _attributes(value: object) -> dict[str, object]:
    try:
        found = object.__getattribute__(value, "__dict__")  # Not `getattr`: a proxy would answer.
    except AttributeError:
        return {}
    return found if isinstance(found, dict) else {}


def _parts(value: Any) -> Iterable[object]:
    kind = type(value)
    for container in (list, tuple, set, frozenset, deque):
        if issubclass(kind, container):
            return list(itertools.islice(container.__iter__(value), _WIDEST))
    if issubclass(kind, dict):
        return list(itertools.islice(dict.values(value), _WIDEST))
    if type(value) is functools.partial:
        return [value.func, value.args, value.keywords]
    if type(value) is types.MethodType:
        return [value.__self__]
    if type(value) is types.FunctionType:
        return [value.__defaults__, value.__kwdefaults__, *(value.__closure__ or ())]
    if type(value) is types.CellType:
        return [] if value == types.CellType() else [value.cell_contents]
    parts = list(_attributes(value).values())
    for base in kind.__mro__:
        if "__slots__" in vars(base):
            for slot in vars(base).values():
                if isinstance(slot, types.MemberDescriptorType):
                    try:
                        parts.append(slot.__get__(value))
                    except AttributeError:
                        continue  # An empty slot.
    return parts
