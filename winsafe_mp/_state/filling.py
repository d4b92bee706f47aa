"""In a worker: set the globals, functions and classes that its import has made to the parent's."""

from __future__ import annotations

import builtins
import marshal
import sys
from collections.abc import Mapping
from types import CellType, FunctionType
from typing import Any

from .._base.own_code import is_own_module
from .._pickling import main_globals, rebuild
from .._pickling.substitutes import StandIn
from . import restore
from .restore import ABSENT, MODULE_ATTRIBUTES, namespace
from .unsent import signs_of


def set_globals(module: str, values: dict[str, object], keep: str = "") -> None:
    """Set globals of `module` to `values`. An old value stays if its type's name is `keep`."""
    scope, is_filling = namespace(module), module in restore.current.filling
    for name, value in values.items():
        old = scope.get(name, ABSENT)
        may_replace = is_filling or (module, name) in restore.current.stale
        if old is value or (old is not ABSENT and not (may_replace and _is_to_be_replaced(old, value, keep))):
            continue
        restore.current.replaced.append(old)
        scope[name] = value
        if module == "__main__":
            # In a worker that starts the stock way, the dict of `__main__` is a copy of `scope`.
            vars(sys.modules[module])[name] = value
            main_globals.note_given(name, value)


def plain_functions(
    module: str, packed: bytes, old: Mapping[str, Any], prefix: str = ""
) -> dict[str, object]:
    """Return the functions that `take_plain_functions` has packed: those in `old`, or new ones."""
    scope, functions = namespace(module), dict[str, object]()
    for name, code, defaults in marshal.loads(packed) if packed else ():
        found = old.get(name)
        if not (type(found) is FunctionType and found.__code__ == code and found.__globals__ is scope):
            scope.setdefault("__builtins__", builtins)
            found = FunctionType(code, scope)
            found.__qualname__ = prefix + name
        found.__defaults__, functions[name] = defaults, found
    return functions


def begin_module(module: str, names: set[str], functions: bytes) -> None:
    """Set the module's plain functions, and remove the globals that the parent has deleted since."""
    if module in restore.current.filling:
        scope = namespace(module)
        scope.update(plain_functions(module, functions, scope))
        restore.current.replaced += scope.values()
        for name in scope.keys() - names - MODULE_ATTRIBUTES:
            del scope[name]


def _is_to_be_replaced(old: object, new: object, keep: str = "") -> bool:
    """Should the parent's `new` replace the import's `old`? Not if `new` is unusable and `old` will do."""
    read_only = restore.current.read_only
    if read_only and any(old is each for each in read_only.on_scratch_files):
        return True
    if type(new) is StandIn:  # Nothing may show that the parent's is other than the import's.
        keep = getattr(object.__getattribute__(new, "reason"), "keep", "")
        return not (keep.startswith(type(old).__qualname__) and keep == signs_of(old))
    return keep != type(old).__qualname__


def imported(path: tuple[str, ...] | None) -> Any:
    """Return what the import has made under a module's name and the parts of a qualified name."""
    if path is None:
        return None
    found: Any = namespace(path[0]).get(path[1])
    for name in path[2:]:
        found = vars(found).get(name) if isinstance(found, type) else None
    return found.__func__ if type(found) in (staticmethod, classmethod) else found


def function(
    path: tuple[str, ...] | None, code_data: bytes, scope: dict[str, Any], cells: tuple[CellType, ...] | None
) -> FunctionType:
    """Return the function that the import has made at `path`, if it has this code. Else make it."""
    code, found = marshal.loads(code_data), imported(path)
    if type(found) is FunctionType and found.__code__ == code and found.__globals__ is scope and not cells:
        return found
    scope.setdefault("__builtins__", builtins)
    made = FunctionType(code, scope, None, None, cells)
    vars(made)[_NEW] = True
    return made


_NEW = "winsafe_mp: to be filled"


def fill_function(function: FunctionType, state: tuple[Any, ...]) -> None:
    module, details, _submodules = state
    if vars(function).pop(_NEW, False) or module in restore.current.filling:
        rebuild.set_details(function, details)


def own_class(
    path: tuple[str, ...] | None, members: list[str], token: str, meta: Any, name: str, bases: Any, body: Any
) -> type:
    """Return the class that the import has made at `path`, if it has the same shape. Else make it."""
    found = imported(path)
    is_same = type(found) is meta and found.__bases__ == bases and found.__qualname__ == body["__qualname__"]
    is_same = is_same and list(getattr(found, "__members__", ())) == members
    if not is_same or vars(found).get("__slots__") != body.get("__slots__"):
        return rebuild.make_class(token, meta, name, bases, body)  # type: ignore[no-any-return]
    if path and path[0] in restore.current.filling:
        rebuild.set_attribute(found, "__module__", body["__module__"])
    return found  # type: ignore[no-any-return]


def fill_class(kind: type, state: tuple[str, bytes, dict[str, object], list[type]]) -> None:
    module, methods, attributes, virtual_subclasses = state
    if rebuild.is_unfilled(kind) or module in restore.current.filling:
        attributes |= plain_functions(module, methods, vars(kind), f"{kind.__qualname__}.")
    if rebuild.is_unfilled(kind):
        rebuild.fill_class(kind, (attributes, virtual_subclasses))
    elif module in restore.current.filling:
        old, members = dict(vars(kind)), getattr(kind, "__members__", ())
        restore.current.replaced += old.values()
        for name in old.keys() - attributes.keys():
            if not _was_made_with_class(name, old[name]) and name not in members:
                type.__delattr__(kind, name)
        for name, value in attributes.items():
            if old.get(name, ABSENT) is value or name in members:
                continue
            if name not in old or (
                _is_to_be_replaced(old[name], value) and not _was_made_with_class(name, old[name], value)
            ):
                rebuild.set_attribute(kind, name, value)
        for each in virtual_subclasses:
            kind.register(each)  # type: ignore[attr-defined]


def _was_made_with_class(name: str, old: object, new: object = ABSENT) -> bool:
    """Has Python or a library made this attribute along with the class? Then it must stay with it."""
    kind = type(old)
    if kind in (FunctionType, staticmethod, classmethod, property) or is_own_module(kind.__module__):
        return False
    if new is not ABSENT and type(new) not in (kind, StandIn):
        return False
    if kind.__module__ == "functools" or (kind in (str, int) and new is not ABSENT):
        return False
    return hasattr(kind, "__get__") or name[0] == name[-1] == "_" or name == "_abc_impl"


def fill_member(member: object, state: dict[str, object]) -> None:
    is_new = rebuild.is_unfilled(type(member))
    if is_new or type(member).__module__ in restore.current.filling:
        kept = () if is_new else ("_name_", "__objclass__", "_sort_order_")
        vars(member).update({name: each for name, each in state.items() if name not in kept})
