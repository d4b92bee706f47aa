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
from collections.abc import Iterable, Iterator, Mapping
from types import FrameType, FunctionType, MethodType, ModuleType
from typing import Any

from .._base import log
from .._base.own_code import MAIN, is_own_module, namespace_of, own_modules
from .._base.patching import when_imported
from .._pickling import rebuild
from .._pickling.parts import ATOMS, assigned_globals, global_names, is_flat, is_shared, mentioned_names

Parts = dict[str, int]  # A checksum for each key or attribute of a value, or under "" one for all of it.
Checksums = dict[str, Parts]  # By "name" or "Class.name".

_UNREADABLE = -1  # In place of a checksum. Such a part is never a difference.
_MOST_PARTS = 300  # Of one global. The rest of a larger one is not compared.
_MOST_ELEMENTS = 20_000  # Of a larger array, a sample is compared.
_SHORT = {type(None), bool, int, float, str}
_MOST_FOLLOWED = 2000
_MOST_NAMED = 5
# Of the classes of libraries, only these are compared by their attributes.
_LOOKED_INTO = {"argparse.Namespace", "types.SimpleNamespace", "torch.nn.modules.module.Module"}
FIX = (
    "To start every worker with the parent's globals, as a fork does, use "
    "winsafe_mp.install(like_fork=True) or `winsafe-mp run --like-fork`."
)

_parents: dict[str, Checksums] = {}  # In a worker, by module: those that have not been compared yet.
parents_names: set[str] = set()  # Those of the script's globals.
# By module and name: the worker's checksums from before it began to work, and the parts that differ.
_differing: dict[tuple[str, str], tuple[Parts, set[str]]] = {}
_looked_at: set[object] = set()  # The code, or else the type, of each function that a pool has run here.
_used: set[tuple[str, str]] = set()
_names: set[str] = {"run", "reset", "step"}  # Those of attributes in the code that this worker runs.


def checksums() -> dict[str, Checksums]:
    """Return them by module. Under "" are the names of all the script's globals."""
    scopes = {**own_modules(), "__main__": rebuild.script_globals()}
    found = {name: dict(_of_module(name, scope)) for name, scope in scopes.items()}
    return {**found, "": {name: {} for name in scopes["__main__"]}}


def changed_since(
    before: dict[str, Checksums], keys: Iterable[tuple[str, str]], values: dict[str, Any]
) -> list[str]:
    """Name those of `keys` whose checksums are not as `before`. `values` stand for the script's globals."""
    found = []
    for module, name in sorted(keys):
        scope = values if module == "__main__" else _scope(module)
        then = before.get(module, {}).get(name)
        if then and name in scope and then != dict(_of_module(module, {name: scope[name]})).get(name):
            found.append(_shown(module, name))
    return found


def _of_module(module: str, scope: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Parts]]:
    """A function, class or module that is under its own name has none, which spares most of the work."""
    for name, value in list(scope.items()):
        kind = type(value)
        try:
            if name[:2] == "__" or (
                kind is FunctionType and value.__name__ == name and not value.__closure__
            ):
                continue
            if issubclass(kind, type) and value.__name__ == name:
                if not prefix and value.__module__ in (MAIN if module == "__main__" else [module]):
                    yield from _of_module(module, vars(value), f"{name}.")
            elif not (kind is ModuleType and value.__name__ == name):
                budget = [_MOST_PARTS]
                yield prefix + name, {key: _checksum(each, budget) for key, each in _parts_of(value).items()}
        except Exception:  # Another thread is changing it, or it is of an odd kind.
            yield f"{prefix}{name}", {"": _UNREADABLE}


def _checksum(value: object, budget: list[int]) -> int:
    try:
        return zlib.crc32(ascii(_describe(value, budget)).encode())
    except BufferError:
        return _UNREADABLE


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
        return tuple(value.shape), os.getpid() if value.is_shared() else _sample_of_tensor(value)
    if bases & {"numpy.ndarray", "numpy.generic"} and not value.dtype.hasobject:
        return value.shape, _sample_of_array(value)
    if issubclass(kind, enum.Enum) or "pathlib" in bases:
        return value._name_ if issubclass(kind, enum.Enum) else str(value)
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


def _sample_of_array(array: Any) -> int:
    """Memory that no array owns may have been unmapped, and reading it would end this process."""
    from .._pickling.views import owners, shared_owner

    if type(last := owners(array)[-1]) is bytes or getattr(getattr(last, "flags", None), "owndata", False):
        return zlib.crc32(array.flat[:: array.size // _MOST_ELEMENTS + 1].tobytes())
    if (owner := shared_owner(array)) is None or hasattr(owner, "filename"):
        raise BufferError
    return os.getpid()


def _sample_of_tensor(tensor: Any) -> object:
    storage, count = tensor.untyped_storage(), tensor.numel()
    if not (storage.resizable() and storage.nbytes()):  # Its memory is another's, or has been freed.
        raise BufferError
    return (
        tensor.detach().take(sys.modules["torch"].arange(0, count, count // 1024 + 1, device="cpu")).tolist()
    )


# In the worker


def expect(parents: dict[str, Checksums]) -> None:
    for each in (_parents, parents_names, _differing, _used, _looked_at):  # A fork has its parent's.
        each.clear()
    _parents.update(parents)
    parents_names.update(_parents.pop("", ()))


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


def is_new_task(function: Any) -> bool:
    """A pool's tasks are looked at once for each function, so that the later ones cost nothing more."""
    while type(function) in (functools.partial, MethodType):
        function = function.func if type(function) is functools.partial else function.__func__
    key = function.__code__ if type(function) is FunctionType else type(function)
    is_new = key not in _looked_at
    _looked_at.add(key)
    return is_new


def replaceable() -> set[tuple[str, str]]:
    """Name the globals that are not the parent's, and that this worker has surely not changed."""
    look_at(None)
    values = {key: _scope(key[0]).get(key[1]) for key in list(_differing) if _now(*key) == _differing[key][0]}
    return {
        key
        for key, each in values.items()
        if is_shared(each) or all(map(_is_plain, _parts_of(each).values()))
    }


def _is_plain(part: object) -> bool:
    return is_flat(part) or isinstance(part, type)


def _compare(module: str, theirs: Checksums, imported: ModuleType) -> None:
    scope = _scope(module)
    mine = dict(_of_module(module, scope))
    for name in theirs.keys() | mine.keys():
        here, there = mine.get(name, {}), theirs.get(name, {})
        pairs = {key: {here.get(key), there.get(key)} for key in here.keys() | there.keys()}
        parts = {key for key, pair in pairs.items() if len(pair) == 2 and _UNREADABLE not in pair}
        if parts and name.partition(".")[0] in scope and pairs.get("", set()).isdisjoint([_UNREADABLE]):
            _differing[module, name] = here, parts
    frame: FrameType | None = sys._getframe()
    while frame and _differing:  # A function that imports the module may name what differs in it.
        if is_own_module(frame.f_globals.get("__name__")) and frame.f_code.co_filename != "<string>":
            _tell({(module, name) for name in mentioned_names(frame.f_code)} & _differing.keys())
        frame = frame.f_back


def _tell(keys: set[tuple[str, str]]) -> None:
    for key in keys - _used:
        if _still_differs(key) and len(_used) < _MOST_NAMED:
            _used.add(key)
            log.tell_parent(_message(*key), key=".".join(key))


def _still_differs(key: tuple[str, str]) -> bool:
    """Is there a differing part that the worker has not set itself?"""
    now, (first, parts) = _now(*key), _differing.get(key, ({}, set()))
    if "" in parts and now.get("") != first.get(""):  # It is another value altogether.
        return False
    return any(now.get(part) == first.get(part) for part in parts)


def add_advice(error: object) -> None:
    """A pool's worker sends a task's exception back, so this is where that gets its advice."""
    if isinstance(error, Exception) and (fix := advice(str(error))):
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
            log.tell_parent("", key=".".join(key))


def _shown(module: str, name: str) -> str:
    return name if module == "__main__" else f"{module}.{name}"


def _message(module: str, name: str) -> str:
    cause = "a spawned worker has what importing your code makes it"
    return f"a worker uses {_shown(module, name)!r}, which is not the parent's: {cause}. {FIX}"


def advice(error: str) -> str:
    """Return what to add to the text of this worker's error, if a global that differs may be its cause."""
    look_again()
    for name in parents_names if "--like-fork" not in error else ():
        if f"name {name!r} is not defined" in error:
            where = "under its main guard, or in a function, and a spawned worker runs neither"
            return f"Your script sets {name} {where}. {FIX}"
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
