"""A pickler that copies the functions and classes which a receiver cannot find by name.

cloudpickle supplies the recipes for their parts. Its own copies of functions and classes will not do: they
get globals and closure cells of their own, and loading one rewrites the class that the receiver has.
"""

from __future__ import annotations

import abc
import builtins
import contextlib
import enum
import functools
import io
import linecache
import marshal
import pickle
import sys
import types
import typing
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import cloudpickle

from .._errors import Fault
from . import rebuild
from .call import Call
from .names import (
    assigned_globals,
    global_names,
    has_name,
    is_definition,
    is_library,
    is_scripts,
    mentioned_names,
)
from .stand_in import StandIn, reason_of

__all__ = ["RECIPES", "ValuePickler", "class_attributes", "find_singleton", "unusable"]

Recipe = tuple[Any, ...]

_FUNCTION_ATTRIBUTES = [
    "__name__",
    "__qualname__",
    "__module__",
    "__doc__",
    "__defaults__",
    "__kwdefaults__",
    "__dict__",
]
_AT_CREATION = ("__module__", "__slots__", "__orig_bases__", "_type_", "_length_")
_FLAGS, _WRITTEN_IN_PYTHON = 3 << 8, 2 << 8  # A heap type that is not immutable.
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


class ValuePickler(pickle.Pickler):
    """`reducers` are multiprocessing's. `lacks` tells which of the script's definitions must be copied."""

    def __init__(
        self,
        file: Any,
        protocol: int | None,
        reducers: Mapping[type, Callable[[Any], Any]],
        lacks: Callable[[Any], bool] | None = None,
    ) -> None:
        self.dispatch_table = {**reducers, **RECIPES}
        super().__init__(file, protocol)
        self._lacks = lacks
        self._reducers = reducers
        self._homes: dict[int, dict[str, Any]] = {}  # Functions that share globals go on sharing them.

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if is_definition(value):
            if self._by_name(value):
                return NotImplemented
            if kind is types.FunctionType:
                return self._function(value)
            if issubclass(kind, type):
                return self._class(value)
            return rebuild.cached, (value.__wrapped__, value.cache_parameters())
        if issubclass(kind, types.ModuleType):
            importable = sys.modules.get(value.__name__) is value
            return (rebuild.find, (value.__name__,)) if importable else NotImplemented
        if issubclass(kind, enum.Enum) and not self._by_name(kind):
            base = value._member_type_
            arguments = () if base is object else base.__getnewargs__(value)
            state = dict(vars(value))
            return (
                rebuild.make_member,
                (kind, value._value_, base, arguments),
                state,
                None,
                None,
                rebuild.fill_member,
            )
        return find_singleton(value) or NotImplemented

    def _by_name(self, value: Any) -> bool:
        return has_name(value) and not (self._lacks and self._lacks(value))

    def _class(self, kind: Any) -> Any:
        if kind.__flags__ & _FLAGS != _WRITTEN_IN_PYTHON:  # Such as the type of None.
            name = next((name for name, each in vars(types).items() if each is kind), None)
            return (rebuild.find, ("types", name)) if name else NotImplemented
        meta = next((Call(type, base) for base in kind.__bases__ if type(base) is type(kind)), type(kind))
        body = {name: vars(kind)[name] for name in _AT_CREATION if name in vars(kind)}
        made = rebuild.token_of(kind), meta, kind.__name__, kind.__bases__
        virtual = abc._get_dump(kind)[0] if isinstance(kind, abc.ABCMeta) else ()  # type: ignore[attr-defined]
        state = self.class_attributes(kind), [each for reference in virtual if (each := reference())]
        body["__qualname__"] = kind.__qualname__
        return rebuild.make_class, (*made, body), state, None, None, rebuild.fill_class

    def class_attributes(self, kind: type) -> dict[str, object]:
        return class_attributes(kind)

    def _function(self, function: types.FunctionType) -> Recipe:
        code, scope = function.__code__, function.__globals__
        attributes = {name: getattr(function, name) for name in _FUNCTION_ATTRIBUTES} | _annotations(function)
        home, values = self.script_globals(function) if is_scripts(scope) else self._other_globals(function)
        source = linecache.cache.get(code.co_filename, ())
        is_cell = len(source) == 4 and source[1] is None
        state = attributes, values, is_scripts(scope), is_cell and source, self.submodules(function)
        made = code, home, function.__closure__
        return rebuild.make_function, made, state, None, None, rebuild.fill_function

    def script_globals(self, function: types.FunctionType) -> tuple[object, dict[str, object]]:
        """Return where a function of the script will find its globals, and the values that go with it."""
        values = self._named_values(function)
        changing = any(not is_definition(each) and not _is_module(each) for each in values.values())
        scope = function.__globals__
        if not changing or assigned_globals(function.__code__):
            return "__main__", values
        # A name that only the receiver has, as an initializer leaves it, is looked up there.
        for name in global_names(function.__code__):
            if name not in scope and not hasattr(builtins, name):
                values[name] = Call(StandIn, f"name {name!r} is not defined")
        return self._home_like(scope), values

    def _other_globals(self, function: types.FunctionType) -> tuple[object, dict[str, object]]:
        scope = function.__globals__
        module = sys.modules.get(scope.get("__name__", ""))
        if module is None or vars(module) is not scope:
            return self._home_like(scope), self._named_values(function)
        named = [scope[name] for name in global_names(function.__code__) if name in scope]
        # One that uses none of its library's state can do without that module, as `make_vec_env`'s does.
        stateless = all(_is_module(each) or (is_definition(each) and has_name(each)) for each in named)
        if is_library(module.__name__) and (assigned_globals(function.__code__) or not stateless):
            return module.__name__, {}
        # The program may have changed its own module's globals, and the receiver need not import all of it.
        return self._home_like(scope), self._named_values(function, module.__name__)

    def _home_like(self, scope: dict[str, Any]) -> dict[str, Any]:
        kept: dict[str, Any] = {
            name: scope[name] for name in ("__name__", "__package__", "__file__") if name in scope
        }
        return self._homes.setdefault(id(scope), kept)

    def _named_values(self, function: types.FunctionType, module: str | None = None) -> dict[str, object]:
        scope = function.__globals__
        values = {name: scope[name] for name in global_names(function.__code__) if name in scope}
        for name, value in values.items():
            if reason := self.why_it_stays(name, value):
                values[name] = Call(rebuild.find, module, name) if module else Call(StandIn, reason)
        return values

    def why_it_stays(self, name: str, value: object) -> str | None:
        from .locate import locate

        if type(value) is StandIn:
            return reason_of(value)
        found = locate([(name, value)], "winsafe_mp", at_start=True, carried=self._reducers)
        if found.faults:
            return unusable(name, found.faults)
        if found.views or any(not hasattr(type(each), "_callmethod") for each in found.shared):
            return (
                f"The global {name!r} is shared between processes, which a worker can be given only as it "
                "starts. Create it before the worker, and use install(like_fork=True)."
            )
        return None

    def submodules(self, function: types.FunctionType) -> list[object]:
        """Return what `import package.part` has loaded, and the function reaches as `package.part`."""
        mentioned = mentioned_names(function.__code__)
        cells = (_cell(each)[2:3] for each in function.__closure__ or ())
        pending: list[Any] = [*map(function.__globals__.get, global_names(function.__code__))]
        pending += [each for state in cells for (each,) in state]
        found: dict[str, object] = {}
        while pending:
            if _is_module(module := pending.pop()):
                for name in {f"{module.__name__}.{each}" for each in mentioned} & sys.modules.keys():
                    if name not in found and _is_module(sys.modules[name]):
                        found[name] = Call(rebuild.find, name)
                        pending.append(sys.modules[name])
        return list(found.values())


def class_attributes(kind: type) -> dict[str, object]:
    """Return what a class holds, but for what Python makes anew with each class."""
    made = (types.GetSetDescriptorType, types.MemberDescriptorType)
    return _annotations(kind) | {
        name: value
        for name, value in vars(kind).items()
        if name not in _AT_CREATION + _MADE_AT_CREATION
        and not (type(value) in made and value.__objclass__ in (kind, object))
        and type(value).__name__ != "CField"  # ctypes makes them from `_fields_`.
    }


def unusable(name: str, faults: list[Fault]) -> str:
    lines = "".join(f"\n  {fault}" for fault in faults[:3])
    return f"A worker used the global {name!r}, which cannot be sent to another process:{lines}"


def _annotations(definition: Any) -> dict[str, object]:
    if isinstance(definition, type) and not vars(definition).get("__annotate_func__"):
        return {}
    with contextlib.suppress(NameError):  # From Python 3.14 they are evaluated now, and may never be valid.
        return {"__annotations__": definition.__annotations__}
    return {}


def _is_module(value: object) -> bool:
    return issubclass(type(value), types.ModuleType)


def find_singleton(value: object) -> Recipe | None:
    """A module's one instance, such as the generator behind `random.random`, is the receiver's own."""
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
