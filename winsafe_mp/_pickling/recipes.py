"""How to pickle the parts of functions and classes, as `__reduce__` values. Most are cloudpickle's."""

from __future__ import annotations

import contextlib
import functools
import io
import marshal
import sys
import types
import typing
import weakref
from collections.abc import Callable
from typing import Any

import cloudpickle

from . import rebuild

Recipe = tuple[Any, ...]

AT_CREATION = ("__module__", "__slots__", "__orig_bases__", "_type_", "_length_")
_MADE_AT_CREATION = ("_abc_impl", "__annotate_func__", "__annotations_cache__", "__slotnames__")


def _cell(cell: types.CellType) -> Recipe:
    try:
        return rebuild.make_cell, (), (cell.cell_contents,), None, None, rebuild.fill_cell
    except ValueError:  # A variable that is not assigned yet.
        return rebuild.make_cell, ()


# cloudpickle would turn a file or a view into a copy in memory, and what is written to that is lost.
RECIPES: dict[type, Callable[[Any], Any]] = {
    **{
        kind: recipe
        for kind, recipe in cloudpickle.CloudPickler.dispatch_table.maps[0].items()
        if kind not in (io.TextIOWrapper, memoryview)
    },
    types.CellType: _cell,
    types.CodeType: lambda code: (marshal.loads, (marshal.dumps(code),)),  # With its file name.
    types.MethodType: lambda method: (rebuild.bind, (method.__func__, method.__self__)),
    types.MappingProxyType: lambda view: (rebuild.read_only, (dict(view),)),
    functools.partial: functools.partial.__reduce__,
    functools.cached_property: lambda each: (type(each), (each.func,), {"attrname": each.attrname}),
    typing.NewType: lambda each: (typing.NewType, (each.__name__, each.__supertype__)),
    typing.ParamSpec: lambda each: (typing.ParamSpec, (each.__name__,)),
    typing.ForwardRef: lambda each: (typing.ForwardRef, (each.__forward_arg__,)),
    weakref.WeakKeyDictionary: lambda each: (type(each), (dict(each),)),
    weakref.WeakValueDictionary: lambda each: (type(each), (dict(each),)),
}
if sys.version_info >= (3, 12):
    RECIPES[typing.TypeAliasType] = lambda each: (typing.TypeAliasType, (each.__name__, each.__value__))


def class_attributes(kind: type) -> dict[str, object]:
    """Return what a class holds, but for what Python makes anew with each class."""
    made = (types.GetSetDescriptorType, types.MemberDescriptorType)
    return annotations_of(kind) | {
        name: value
        for name, value in vars(kind).items()
        if name not in AT_CREATION + _MADE_AT_CREATION
        and not (type(value) in made and value.__objclass__ in (kind, object))
        and type(value).__name__ != "CField"  # ctypes makes them from `_fields_`.
    }


def annotations_of(definition: Any) -> dict[str, object]:
    if isinstance(definition, type) and not vars(definition).get("__annotate_func__"):
        return {}
    with contextlib.suppress(NameError):  # From Python 3.14, reading them evaluates them, which may fail.
        return {"__annotations__": definition.__annotations__}
    return {}


def find_singleton(value: object) -> Recipe | None:
    """Pickle a module's one instance, such as `random`'s generator, by name. Return None for all else."""
    for stream in ("stdout", "stderr", "__stdout__", "__stderr__"):
        if value is getattr(sys, stream):
            return rebuild.find, ("sys", stream)
    module = str(type(value).__module__)
    name = _singletons(module).get(id(value))
    return (rebuild.find, (module, name)) if name and vars(sys.modules[module]).get(name) is value else None


@functools.cache
def _singletons(name: str) -> dict[int, str]:
    module = sys.modules.get(name)
    # Another library's object may hold settings that the program has made, so that one is copied.
    if not module or not (
        name.partition(".")[0] in sys.stdlib_module_names or name.startswith("numpy.random")
    ):
        return {}
    return {id(value): key for key, value in list(vars(module).items())}
