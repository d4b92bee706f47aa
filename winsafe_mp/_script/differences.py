"""Name the globals that a plain spawned worker uses, and that have another value there than in its parent.

The parent sends a checksum of each global of own code, and of each attribute of its classes.
"""

from __future__ import annotations

import enum
import functools
import gc
import os
import sys
import zlib
from collections import deque
from collections.abc import Iterator, Mapping
from types import FrameType, FunctionType, ModuleType
from typing import Any

from .. import _log
from .._patching import when_imported
from .._pickling import rebuild
from .._pickling.parts import ATOMS, assigned_globals, global_names, is_shared, mentioned_names
from .own_code import MAIN, is_own_module, namespace_of, own_modules

__all__ = ["advice", "after_task", "checksums", "expect", "look_again", "look_at"]

Parts = dict[str, int]  # A checksum for each key or attribute of a value, or under "" one for all of it.
Checksums = dict[str, Parts]  # By "name" or "Class.name".

_MOST_PARTS = 300  # Of one global. The rest of a larger one is not compared.
_MOST_ELEMENTS = 20_000  # Of a larger array, a sample is compared.
_SHORT = {type(None), bool, int, float, str}
_MOST_FOLLOWED = 2000
_MOST_NAMED = 5
# Of the classes of libraries, only these are compared by their attributes.
_LOOKED_INTO = {"argparse.Namespace", "types.SimpleNamespace", "torch.nn.modules.module.Module"}
_FIX = (
    "To start every worker with the parent's globals, as a fork does, use "
    "winsafe_mp.install(like_fork=True) or `winsafe-mp run --like-fork`."
)

_parents: dict[str, Checksums] = {}  # In a worker, by module: those that have not been compared yet.
_parents_names: set[str] = set()  # Those of the script's globals.
# By module and name: the parts that differ, with the worker's checksums from before it began to work.
_differing: dict[tuple[str, str], dict[str, int | None]] = {}
_used: set[tuple[str, str]] = set()
_names: set[str] = {"run", "reset", "step"}  # Those of attributes in the code that this worker runs.


def checksums() -> dict[str, Checksums]:
    """Return them by module. Under "" are the names of all the script's globals."""
    scopes = {**own_modules(), "__main__": rebuild.script_globals()}
    found = {name: dict(_of_module(name, scope)) for name, scope in scopes.items()}
    return {**found, "": {name: {} for name in scopes["__main__"]}}


def _of_module(module: str, scope: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Parts]]:
    """A function, class or module that is under its own name has none, which spares most of the work."""
    for name, value in list(scope.items()):
        kind = type(value)
        if (kind is FunctionType and value.__name__ == name and not value.__closure__) or name[:2] == "__":
            continue
        if issubclass(kind, type) and value.__name__ == name:
            if not prefix and value.__module__ in (MAIN if module == "__main__" else [module]):
                yield from _of_module(module, vars(value), f"{name}.")
        elif not (kind is ModuleType and value.__name__ == name):
            try:
                budget = [_MOST_PARTS]
                texts = {key: ascii(_describe(each, budget)) for key, each in _parts_of(value).items()}
            except Exception as error:  # Another thread is changing it, or it is of an odd kind.
                texts = {"": type(error).__name__}
            yield prefix + name, {key: zlib.crc32(text.encode()) for key, text in texts.items()}


def _parts_of(value: Any) -> dict[str, object]:
    """Split settings by their names, so that a worker which sets one does not hide that another differs."""
    kind = type(value)
    if issubclass(kind, dict) and dict.__len__(value) < _MOST_PARTS:
        parts = {**rebuild.attributes_of(value), **dict(dict.items(value))}
    elif kind.__base__ is object and kind not in _SHORT and is_own_module(kind.__module__):
        parts = {**rebuild.attributes_of(value), **rebuild.slots_of(value)}
    elif kind.__name__ in ("Namespace", "SimpleNamespace"):
        parts = dict(rebuild.attributes_of(value))
    else:
        return {"": value}
    return {**parts, "": kind} if all(type(each) is str for each in parts) else {"": value}


def _describe(value: Any, budget: list[int]) -> object:
    """Return plain data that is equal in two processes if `value` is. Of an unknown object, its type."""
    kind, budget[0] = type(value), budget[0] - 1
    if kind in ATOMS:
        return (len(value), value[:4096]) if kind in (str, bytes, bytearray) else value
    if kind in (list, tuple, dict) and len(value) < budget[0]:  # The commonest, so it is made cheap.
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
        return os.getpid(), id(value)  # A queue, lock or value that the import has made anew.
    if "torch.Tensor" in bases and value.device.type == "cpu" and not value.is_sparse:
        return (
            tuple(value.shape),
            value.is_shared() and os.getpid(),
            value.detach().flatten()[:: value.numel() // 1024 + 1].tolist(),
        )
    if bases & {"numpy.ndarray", "numpy.generic"} and not value.dtype.hasobject:
        sample = value.flat[:: value.size // _MOST_ELEMENTS + 1].tobytes()
        return value.shape, zlib.crc32(sample), _is_view_of_shared(value)
    if issubclass(kind, enum.Enum) or "pathlib" in bases:
        return str(value)
    if is_own_module(kind.__module__) or bases & _LOOKED_INTO:
        return kind.__name__, _describe({**rebuild.attributes_of(value), **rebuild.slots_of(value)}, budget)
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


def _is_view_of_shared(array: Any) -> int:
    from .._pickling.views import shared_owner

    owner = shared_owner(array)
    return os.getpid() if owner is not None and not hasattr(owner, "filename") else 0


# In the worker


def expect(parents: dict[str, Checksums]) -> None:
    for each in (_parents, _parents_names, _differing, _used):  # A fork has its parent's.
        each.clear()
    _parents.update(parents)
    _parents_names.update(_parents.pop("", ()))


def _scope(module: str) -> dict[str, Any]:
    return rebuild.script_globals() if module == "__main__" else namespace_of(sys.modules[module])


def _now(module: str, name: str) -> Parts:
    first, _, attribute = name.partition(".")
    holder = _scope(module)
    if attribute:
        holder = vars(holder[first]) if isinstance(holder.get(first), type) else {}
    key = attribute or first
    return dict(_of_module(module, {key: holder[key]}, ".")).get(f".{key}", {}) if key in holder else {}


def look_at(work: object) -> bool:
    """Tell the parent what differs among the globals that `work`, a process or a task, may use.

    Return whether anything does.
    """
    for module in list(_parents):
        when_imported(module, functools.partial(_compare, module, _parents.pop(module)))
    if len(_used) < min(len(_differing), _MOST_NAMED):
        _tell(_used_by(work))
    return bool(_used)


def _compare(module: str, theirs: Checksums, imported: ModuleType) -> None:
    scope = _scope(module)
    mine = dict(_of_module(module, scope))
    for name in theirs.keys() | mine.keys():
        here, there = mine.get(name, {}), theirs.get(name, {})
        if here != there and name.partition(".")[0] in scope:
            differing = (key for key in here.keys() | there.keys() if here.get(key) != there.get(key))
            _differing[module, name] = {key: here.get(key) for key in differing}
    frame: FrameType | None = sys._getframe()
    while frame and _differing:  # A function that imports the module may name what differs in it.
        if is_own_module(frame.f_globals.get("__name__")) and frame.f_code.co_filename != "<string>":
            _tell({(module, name) for name in mentioned_names(frame.f_code)} & _differing.keys())
        frame = frame.f_back


def _tell(keys: set[tuple[str, str]]) -> None:
    for key in keys - _used:
        if _still_differs(key) and len(_used) < _MOST_NAMED:
            _used.add(key)
            _log.tell_parent(_message(*key), key=".".join(key))


def _still_differs(key: tuple[str, str]) -> bool:
    """Is there a differing part that the worker has not set itself?"""
    now, first = _now(*key), _differing.get(key, {})
    if "" in first and now.get("") != first[""]:  # It is another value altogether.
        return False
    return any(now.get(part) == each for part, each in first.items())


def after_task(error: object) -> None:
    """A pool's worker sends a task's exception back, so this is where that gets its advice."""
    look_again()
    if isinstance(error, Exception) and (_used or _parents_names) and (fix := advice(str(error))):
        if type(error) is NameError:
            error.args = (f"{error}\n\n{fix}",)
        else:
            vars(error).setdefault("__notes__", []).append(fix)


def look_again() -> None:
    """Take back what has been said of a global that the worker has set by now, as an initializer does."""
    for key in list(_used):
        if not _still_differs(key):
            _used.discard(key)
            _differing.pop(key, None)
            _log.tell_parent("", key=".".join(key))


def _message(module: str, name: str) -> str:
    shown = name if module == "__main__" else f"{module}.{name}"
    cause = "a spawned worker has what importing your code makes it"
    return f"a worker uses {shown!r}, which is not the parent's: {cause}. {_FIX}"


def advice(error: str) -> str:
    """Return what to add to the text of this worker's error, if a global that differs may be its cause."""
    look_again()
    for name in _parents_names if "--like-fork" not in error else ():
        if f"name {name!r} is not defined" in error:
            where = "under its main guard, or in a function, and a spawned worker runs neither"
            return f"Your script sets {name} {where}. {_FIX}"
    return "" if "--like-fork" in error else "\n".join(f"A{_message(*key)[1:]}" for key in sorted(_used))


def _used_by(work: object) -> set[tuple[str, str]]:
    """Follow the own code that `work` leads to, and return the differing names that it reads."""
    scopes = {id(_scope(module)): module for module, _ in _differing}
    found, assigned = set(), set()
    holders: list[tuple[str, str, Mapping[str, Any], bool]] = []  # The own modules and classes that it uses.
    pending, seen = deque([work]), set[int]()
    while pending and len(seen) < _MOST_FOLLOWED:
        value: Any = pending.popleft()
        kind = type(value)
        if kind not in ATOMS and id(value) not in seen:
            seen.add(id(value))
            if kind is FunctionType:
                pending += (value.__closure__, value.__defaults__)
                if is_own_module(value.__globals__.get("__name__")):
                    module, names = scopes.get(id(value.__globals__)), global_names(value.__code__)
                    found |= {(module, name) for name in names}
                    assigned |= {(module, name) for name in assigned_globals(value.__code__)}
                    _names.update(mentioned_names(value.__code__))
                    pending += map(value.__globals__.get, names)
                    pending += map(sys.modules.get, value.__code__.co_names)  # What it imports itself.
            elif issubclass(kind, ModuleType):
                if is_own_module(name := namespace_of(value).get("__name__", "")):
                    holders.append((name, "", namespace_of(value), False))
            elif issubclass(kind, type):
                own = [each for each in value.__mro__[:-1] if is_own_module(each.__module__)]
                for each in own:  # A library may call any method of a class that is built on one of its own.
                    module = "__main__" if each.__module__ in MAIN else each.__module__
                    holders.append(
                        (module, f"{each.__name__}.", vars(each), len(own) < len(value.__mro__) - 1)
                    )
            else:
                pending += (kind, *gc.get_referents(value)[:20])
        for module, prefix, scope, is_open in () if pending else holders:
            found |= {(module, prefix + name) for name in _names}
            names = [name for name in scope if is_open or name in _names or (prefix and name[:2] == "__")]
            pending += (
                scope[name]
                for name in names
                if id(scope[name]) not in seen and type(scope[name]) not in ATOMS
            )
    return {key for key in _differing if key in found and key not in assigned}
