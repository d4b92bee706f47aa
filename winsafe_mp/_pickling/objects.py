"""Tell what kind of object a value is, and read its attributes, without running any of its code."""

from __future__ import annotations

import contextlib
import gc
import math
import sys
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, bytearray, range})


_PROCESS_PACKAGES = ("multiprocessing.", "multiprocess.", "concurrent.")


_SHARING_MODULES = ("connection", "heap", "managers", "queues", "sharedctypes", "synchronize")


def walk(
    roots: Iterable[T],
    parts_of: Callable[[T], Iterable[T]],
    most: float = math.inf,
    key: Callable[[T], int] = id,
) -> Iterator[T]:
    """Yield `roots` and what they lead to, breadth first and each once, until there have been `most`."""
    pending, seen = deque(roots), dict[int, T]()  # It keeps what it has seen, or an id could be used again.
    while pending and len(seen) < most:
        if key(value := pending.popleft()) not in seen:
            seen[key(value)] = value
            yield value
            pending += parts_of(value)


def is_flat(value: Any) -> bool:
    """Is this a number or a short text, or a short list, tuple or dict of those?"""
    kind = type(value)
    if kind in (list, tuple, dict) and len(value) < 100:
        return all(type(each) in ATOMS and is_flat(each) for each in gc.get_referents(value))
    return kind in ATOMS and kind is not bytearray and sys.getsizeof(value) < 1000


def is_shared(value: object) -> bool:
    """Is this a queue, lock, pipe end or shared value of multiprocessing, which a start may carry?"""
    for kind in type(value).__mro__:
        package, _, module = str(kind.__module__).partition(".")
        if package in ("multiprocessing", "multiprocess") and module in _SHARING_MODULES:
            return not kind.__name__.endswith("Manager")
        if package in ("_ctypes", "ctypes"):
            return hasattr(value, "_wrapper")
    return False


def controls_processes(value: object) -> bool:
    """Is this a started process, a pool or a manager? Only the process that made it can use it."""
    kind = type(value)
    names = {each.__name__ for each in kind.__mro__ if str(each.__module__).startswith(_PROCESS_PACKAGES)}
    if "BaseProcess" in names:
        return vars(value).get("_popen") is not None
    return not names.isdisjoint(("Pool", "BaseManager", "ProcessPoolExecutor"))


def is_written_in_python(kind: type) -> bool:
    return kind.__flags__ & (3 << 8) == 2 << 8  # A heap type that is not immutable.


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


def is_env(value: object) -> bool:
    kind = type(value)
    return callable(getattr(kind, "step", None)) and callable(getattr(kind, "reset", None))
