"""A pickler that copies the functions and classes which a receiver cannot find by name.

cloudpickle's copies of functions and classes will not do: they get globals and closure cells of their own,
and loading one rewrites the class that the receiver has.
"""

from __future__ import annotations

import abc
import builtins
import contextlib
import enum
import linecache
import pickle
import sys
import types
from collections.abc import Callable, Mapping
from typing import Any

from .._base.errors import Fault
from .._base.own_code import is_own_module
from . import objects, rebuild
from .definitions import assigned_globals, global_names, has_name, is_definition, is_scripts, mentioned_names
from .locate import locate
from .objects import walk
from .recipes import AT_CREATION, RECIPES, Recipe, annotations_of, class_attributes, find_singleton
from .substitutes import Call, StandIn, reason_of

_FUNCTION_ATTRIBUTES = ("__name__", "__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__")


def details_of(function: types.FunctionType) -> rebuild.FunctionDetails:
    attributes = {name: getattr(function, name) for name in (*_FUNCTION_ATTRIBUTES, "__dict__")}
    source = linecache.cache.get(function.__code__.co_filename, ())
    is_cell = len(source) == 4 and source[1] is None
    return attributes | annotations_of(function), source if is_cell else None


class ValuePickler(pickle.Pickler):
    """Copies the functions and classes that have no name, and the script's that the receiver `lacks`.

    `reducers` are multiprocessing's.
    """

    def __init__(
        self,
        file: Any,
        protocol: int | None,
        reducers: Mapping[type, Callable[[Any], Any]],
        lacks: Callable[[Any], bool] | None = None,
        keeps_buffer: Callable[[pickle.PickleBuffer], bool] | None = None,
    ) -> None:
        self.dispatch_table = {**reducers, **RECIPES}
        super().__init__(file, protocol, buffer_callback=keeps_buffer)
        self._lacks = lacks
        self._carried = reducers
        self._homes: dict[int, dict[str, Any]] = {}  # Functions that share globals go on sharing them.

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if is_definition(value):
            if self.goes_by_name(value):
                return NotImplemented
            if kind is types.FunctionType:
                return self._function(value)
            if issubclass(kind, type):
                return self._class(value)
            return rebuild.cached, (value.__wrapped__, value.cache_parameters())
        if issubclass(kind, types.ModuleType):
            importable = sys.modules.get(value.__name__) is value
            return (rebuild.find, (value.__name__,)) if importable else NotImplemented
        if issubclass(kind, enum.Enum) and not self.goes_by_name(kind):
            base = value._member_type_
            arguments = () if base is object else base.__getnewargs__(value)
            state = dict(vars(value))
            return (
                rebuild.make_member,
                (kind, value._name_, value._value_, base, arguments),
                state,
                None,
                None,
                rebuild.fill_member,
            )
        return find_singleton(value) or NotImplemented

    def goes_by_name(self, value: Any) -> bool:
        return has_name(value) and not (self._lacks and self._lacks(value))

    def _class(self, kind: Any) -> Any:
        if not objects.is_written_in_python(kind):  # Such as the type of None.
            name = next((name for name, each in vars(types).items() if each is kind), None)
            return (rebuild.find, ("types", name)) if name else NotImplemented
        meta = next((Call(type, base) for base in kind.__bases__ if type(base) is type(kind)), type(kind))
        body = {name: vars(kind)[name] for name in AT_CREATION if name in vars(kind)}
        made = rebuild.class_id(kind), meta, kind.__name__, kind.__bases__
        virtual = abc._get_dump(kind)[0] if isinstance(kind, abc.ABCMeta) else ()  # type: ignore[attr-defined]
        state = class_attributes(kind), [each for reference in virtual if (each := reference())]
        body["__qualname__"] = kind.__qualname__
        return rebuild.make_class, (*made, body), state, None, None, rebuild.fill_class

    def _function(self, function: types.FunctionType) -> Recipe:
        code, scope = function.__code__, function.__globals__
        home, values = self.script_globals(function) if is_scripts(scope) else self._other_globals(function)
        state = details_of(function), values, is_scripts(scope), self.submodules(function)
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
        return self._new_globals_like(scope), values

    def _other_globals(self, function: types.FunctionType) -> tuple[object, dict[str, object]]:
        scope = function.__globals__
        module = sys.modules.get(scope.get("__name__", ""))
        if module is None or vars(module) is not scope:
            return self._new_globals_like(scope), self._named_values(function)
        named = [scope[name] for name in global_names(function.__code__) if name in scope]
        # A function that uses no state of its library, such as `make_vec_env`'s, is sent without it.
        stateless = all(_is_module(each) or (is_definition(each) and has_name(each)) for each in named)
        if not is_own_module(module.__name__) and (assigned_globals(function.__code__) or not stateless):
            return module.__name__, {}
        # The program may have changed its own module's globals, and the receiver need not import all of it.
        return self._new_globals_like(scope), self._named_values(function, module.__name__)

    def _new_globals_like(self, scope: dict[str, Any]) -> dict[str, Any]:
        """Return new, nearly empty globals for the copies of the functions that have `scope`."""
        kept: dict[str, Any] = {
            name: scope[name] for name in ("__name__", "__package__", "__file__") if name in scope
        }
        return self._homes.setdefault(id(scope), kept)

    def _named_values(self, function: types.FunctionType, module: str | None = None) -> dict[str, object]:
        scope = function.__globals__
        values = {name: scope[name] for name in global_names(function.__code__) if name in scope}
        for name, value in values.items():
            if reason := self.why_not_sendable(name, value):
                values[name] = Call(rebuild.find, module, name) if module else Call(StandIn, reason)
        return values

    def why_not_sendable(self, name: str, value: object) -> str | None:
        """Return the error for a global that cannot go along in a message, or None if it can."""
        if type(value) is StandIn:
            return reason_of(value)
        found = locate([(name, value)], "winsafe_mp", at_start=True, carried=self._carried)
        if found.faults:
            return _unusable(name, found.faults)
        if found.views or any(not hasattr(type(each), "_callmethod") for each in found.shared):
            return (
                f"The global {name!r} is shared between processes, which a worker can be given only as it "
                "starts. Create it before the worker, and use install(like_fork=True)."
            )
        return None

    def submodules(self, function: types.FunctionType) -> list[object]:
        """Return what `import package.part` has loaded, and the function reaches as `package.part`."""
        mentioned = mentioned_names(function.__code__)
        pending: list[Any] = [*map(function.__globals__.get, global_names(function.__code__))]
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # It is empty.
                pending.append(cell.cell_contents)
        names: set[str] = set()

        def inner_modules(module: Any) -> list[Any]:
            inner = {f"{module.__name__}.{each}" for each in mentioned} & sys.modules.keys()
            names.update(found := [each for each in inner if _is_module(sys.modules[each])])
            return [sys.modules[each] for each in found]

        list(walk(filter(_is_module, pending), inner_modules))
        return [Call(rebuild.find, name) for name in sorted(names)]


def _unusable(name: str, faults: list[Fault]) -> str:
    lines = "".join(f"\n  {fault}" for fault in faults[:3])
    return f"A worker used the global {name!r}, which cannot be sent to another process:{lines}"


def _is_module(value: object) -> bool:
    return issubclass(type(value), types.ModuleType)
