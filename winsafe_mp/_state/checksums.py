"""Checksums of the program's globals and class attributes, for a parent and its worker to compare."""

from __future__ import annotations

import enum
import functools
import os
import sys
import zlib
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from types import FunctionType, ModuleType
from typing import Any

from .._base.own_code import MAIN, is_own_module, namespace_of, own_modules
from .._pickling import main_globals, objects
from .._pickling.objects import ATOMS, is_shared

Parts = dict[str, int]  # A checksum for each key or attribute of a value, or under "" one for all of it.


Key = tuple[str, str]  # A module, and "name" or "Class.name" in it.
Checksums = dict[str, Parts]  # By "name" or "Class.name".


UNREADABLE = -1  # In place of a checksum. Such a part is never a difference.
_MOST_PARTS = 300  # Parts that are compared in one global. Any beyond that are ignored.
_MOST_ELEMENTS = 20_000  # Of a larger array, a sample is compared.
_SHORT = {type(None), bool, int, float, str}
# Of the classes of libraries, only these are compared by their attributes.
_LOOKED_INTO = {"argparse.Namespace", "types.SimpleNamespace", "torch.nn.modules.module.Module"}


def take_checksums() -> dict[str, Checksums]:
    """Return the checksums by module. The key "" lists the names of all the script's globals."""
    scopes = {**own_modules(), "__main__": main_globals.script_globals()}
    found = {name: dict(of_module(name, scope)) for name, scope in scopes.items()}
    return {**found, "": {name: {} for name in scopes["__main__"]}}


def of_module(module: str, scope: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Parts]]:
    """Yield each global's checksums. To save time, skip functions and modules under their own names."""
    for name, value in list(scope.items()):
        kind = type(value)
        try:
            if name[:2] == "__" or (
                kind is FunctionType and value.__name__ == name and not value.__closure__
            ):
                continue
            if issubclass(kind, type) and value.__name__ == name:
                if not prefix and value.__module__ in (MAIN if module == "__main__" else [module]):
                    yield from of_module(module, vars(value), f"{name}.")
            elif not (kind is ModuleType and value.__name__ == name):
                budget = [_MOST_PARTS]
                yield (
                    prefix + name,
                    {key: checksum(each, budget) for key, each in named_parts(value).items()},
                )
        except Exception:  # Another thread is changing it, or it is of an odd kind.
            yield f"{prefix}{name}", {"": UNREADABLE}


def checksum(value: object, budget: list[int] | None = None) -> int:
    try:
        return zlib.crc32(ascii(_describe(value, budget or [_MOST_PARTS])).encode())
    except BufferError:
        return UNREADABLE


def named_parts(value: Any) -> dict[str, object]:
    """Split a dict or a settings object by key, so that setting one key does not hide another's change."""
    kind = type(value)
    if issubclass(kind, dict) and dict.__len__(value) < _MOST_PARTS:
        parts = {**objects.attributes_of(value), **dict(dict.items(value))}
    elif kind.__base__ is object and kind not in _SHORT and is_own_module(kind.__module__):
        parts = {**objects.attributes_of(value), **objects.slots_of(value)}
    elif kind.__name__ in ("Namespace", "SimpleNamespace"):
        parts = dict(objects.attributes_of(value))
    else:
        return {"": value}
    return {**parts, "": kind} if all(type(each) is str for each in parts) else {"": value}


def _describe(value: Any, budget: list[int]) -> object:
    """Return plain data that is equal in two processes if `value` is. Of an unknown object, its type."""
    kind, budget[0] = type(value), budget[0] - 1
    if kind in ATOMS:
        return (len(value), value[:4096]) if kind in (str, bytes, bytearray) else value
    if kind in (list, tuple, dict) and len(value) < budget[0]:  # The commonest case, so it gets a fast path.
        parts = [*value, *value.values()] if kind is dict else value
        if _SHORT.issuperset(map(type, parts)):
            return kind.__name__, *parts
    if kind is FunctionType:
        return value.__code__.co_name, value.__code__.co_firstlineno
    if kind is functools.partial:
        return _first((value.func, value.args, value.keywords), budget)
    if issubclass(kind, (type, ModuleType)):
        return value.__name__ if issubclass(kind, type) else namespace_of(value).get("__name__")
    if budget[0] < 0:
        return kind.__name__
    if issubclass(kind, (set, frozenset)):  # Their order differs between processes.
        return len(value), len(value) <= budget[0] and sorted(ascii(_describe(each, [10])) for each in value)
    if issubclass(kind, dict):
        return dict.__len__(value), _first(dict.items(value), budget)
    if base := next((each for each in (list, tuple, deque) if issubclass(kind, each)), None):
        return base.__len__(value), _first(base.__iter__(value), budget)
    bases = _bases_of(kind)
    if bases & {"multiprocessing", "multiprocess", "_ctypes"} and is_shared(value):
        return os.getpid(), id(value)  # Never equal: the import has made this queue, lock or value anew.
    if "torch.Tensor" in bases and value.device.type == "cpu" and not value.is_sparse:
        return tuple(value.shape), os.getpid() if value.is_shared() else _sample_of_tensor(value)
    if bases & {"numpy.ndarray", "numpy.generic"} and not value.dtype.hasobject:
        return value.shape, _sample_of_array(value)
    if issubclass(kind, enum.Enum) or "pathlib" in bases:
        return value._name_ if issubclass(kind, enum.Enum) else str(value)
    if is_own_module(kind.__module__) or bases & _LOOKED_INTO:
        return kind.__name__, _describe({**objects.attributes_of(value), **objects.slots_of(value)}, budget)
    return kind.__name__


def _bases_of(kind: type) -> set[str]:
    """Return the full name and the package of each class."""
    homes = [(str(each.__module__), each.__name__) for each in kind.__mro__[:-1]]
    return {each for home, name in homes for each in (f"{home}.{name}", home.partition(".")[0])}


def _first(values: Any, budget: list[int]) -> list[object]:
    found = []
    for each in values:
        if budget[0] < 0:
            break
        found.append(_describe(each, budget))
    return found


def _sample_of_array(array: Any) -> int:
    """Checksum a sample of `array`. Refuse memory that no array owns: if unmapped, a read would crash."""
    from .._pickling.views import owners, shared_owner

    if type(last := owners(array)[-1]) is bytes or getattr(getattr(last, "flags", None), "owndata", False):
        return zlib.crc32(array.flat[:: array.size // _MOST_ELEMENTS + 1].tobytes())
    if (owner := shared_owner(array)) is None or hasattr(owner, "filename"):
        raise BufferError
    return os.getpid()


def _sample_of_tensor(tensor: Any) -> object:
    storage, count = tensor.untyped_storage(), tensor.numel()
    if not (storage.resizable() and storage.nbytes()):  # It borrows its memory, or that is freed.
        raise BufferError
    return (
        tensor.detach().take(sys.modules["torch"].arange(0, count, count // 1024 + 1, device="cpu")).tolist()
    )


def changed_since(
    before: dict[str, Checksums], keys: Iterable[tuple[str, str]], values: dict[str, Any]
) -> list[str]:
    """Name those of `keys` whose checksums are not as `before`. `values` stand for the script's globals."""
    found = []
    for module, name in sorted(keys):
        scope = values if module == "__main__" else scope_of(module)
        then = before.get(module, {}).get(name)
        if then and name in scope and then != dict(of_module(module, {name: scope[name]})).get(name):
            found.append(shown_name(module, name))
    return found


def scope_of(module: str) -> dict[str, Any]:
    return main_globals.script_globals() if module == "__main__" else namespace_of(sys.modules[module])


def shown_name(module: str, name: str) -> str:
    return name if module == "__main__" else f"{module}.{name}"
