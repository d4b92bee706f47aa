"""Name the globals that a plain spawned worker uses, and that have another value there than in its parent.

The parent sends a checksum of each global of own code, and of each attribute of its classes.
"""

from __future__ import annotations

import functools
import gc
import sys
from collections import deque
from collections.abc import Iterable, Mapping
from types import FrameType, FunctionType, MethodType, ModuleType
from typing import Any

from .._base import log
from .._base.import_hook import when_imported
from .._base.own_code import MAIN, is_own_module, namespace_of
from .._pickling import main_globals
from .._pickling.definitions import assigned_globals, global_names, mentioned_names
from .._pickling.objects import ATOMS, is_flat, is_shared
from .checksums import UNREADABLE, Checksums, Parts, named_parts, of_module

_MOST_FOLLOWED = 2000
_MOST_NAMED = 5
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


def changed_since(
    before: dict[str, Checksums], keys: Iterable[tuple[str, str]], values: dict[str, Any]
) -> list[str]:
    """Name those of `keys` whose checksums are not as `before`. `values` stand for the script's globals."""
    found = []
    for module, name in sorted(keys):
        scope = values if module == "__main__" else _scope(module)
        then = before.get(module, {}).get(name)
        if then and name in scope and then != dict(of_module(module, {name: scope[name]})).get(name):
            found.append(_shown(module, name))
    return found


def expect(parents: dict[str, Checksums]) -> None:
    for each in (_parents, parents_names, _differing, _used, _looked_at):  # A fork has its parent's.
        each.clear()
    _parents.update(parents)
    parents_names.update(_parents.pop("", ()))


def _scope(module: str) -> dict[str, Any]:
    return main_globals.script_globals() if module == "__main__" else namespace_of(sys.modules[module])


def _now(module: str, name: str) -> Parts:
    first, _, attribute = name.partition(".")
    holder = _scope(module)
    if attribute:
        holder = vars(holder[first]) if isinstance(holder.get(first), type) else {}
    key = attribute or first
    return dict(of_module(module, {key: holder[key]}, ".")).get(f".{key}", {}) if key in holder else {}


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
        if is_shared(each) or all(map(_is_plain, named_parts(each).values()))
    }


def _is_plain(part: object) -> bool:
    return is_flat(part) or isinstance(part, type)


def _compare(module: str, theirs: Checksums, imported: ModuleType) -> None:
    scope = _scope(module)
    mine = dict(of_module(module, scope))
    for name in theirs.keys() | mine.keys():
        here, there = mine.get(name, {}), theirs.get(name, {})
        pairs = {key: {here.get(key), there.get(key)} for key in here.keys() | there.keys()}
        parts = {key for key, pair in pairs.items() if len(pair) == 2 and UNREADABLE not in pair}
        if parts and name.partition(".")[0] in scope and pairs.get("", set()).isdisjoint([UNREADABLE]):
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
