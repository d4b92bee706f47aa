"""Find what the program has put into installed libraries, and which objects belong to the libraries."""

from __future__ import annotations

import copy
import functools
import io
import sys
import types
from collections.abc import Container, Iterable, Iterator, Mapping
from importlib import machinery
from typing import Any

from .._base.own_code import MAIN, PLUMBING, is_own_module, loaded_modules, namespace_of
from .._pickling import objects, rebuild
from .._pickling.definitions import has_name, is_definition
from .._pickling.objects import ATOMS, walk
from .._pickling.substitutes import Call
from . import copies
from .library_table import CONTAINERS, TABLE, is_plain, on_import

# The settings of these packages are never sent: they describe one process, or are ours.
_PER_PROCESS = (*PLUMBING, "concurrent", "threading", "os", "sys", "site")
_WRAPPERS = {
    staticmethod: "__func__",
    classmethod: "__func__",
    property: "fget",
    types.MethodType: "__func__",
}
_WRAPPERS |= {functools.partial: "func", functools.partialmethod: "func"}
_NEVER_OWN = {
    *ATOMS,
    tuple,
    types.BuiltinFunctionType,
    types.GetSetDescriptorType,
    types.MemberDescriptorType,
    frozenset,
    machinery.ModuleSpec,
    machinery.SourceFileLoader,
}
# These names hold no patches: they are the prompt's last results, or streams, which are sent separately.
_NO_PATCHES = ("_", "last_value", "last_exc", "last_type", "stdout", "stderr")


class Libraries:
    """One look through the globals of every library, and the attributes of its classes.

    Attributes:
        objects: By its id, the module and the name of each object that is a library's own.
        containers: The same, for dicts, lists and sets.
    """

    def __init__(self, own: Container[str], own_scopes: Container[int], *, with_classes: bool) -> None:
        self.objects: dict[int, tuple[str, str]] = {}
        self.containers: dict[int, tuple[str, str]] = {}
        self._own, self._own_scopes = own, own_scopes
        self._patches: list[Call] = []
        for module, value in loaded_modules().items():
            if not (is_own_module(module) or module in own):
                self._look_through(module, namespace_of(value), with_classes)
        for name in ("stdin", "stdout", "stderr", "__stdin__", "__stdout__", "__stderr__"):
            stream = getattr(sys, name)
            if name.startswith("_") or not self._is_programs_stream(stream):
                self.objects[id(stream)] = "sys", name
            elif with_classes:
                self._patches.append(Call(setattr, sys, name, stream))

    def _look_through(self, module: str, scope: dict[str, Any], with_classes: bool) -> None:
        package = module.partition(".")[0]
        with_patches = with_classes and package not in PLUMBING
        for name, value in self._without_library_functions(scope):
            kind = type(value)
            if kind is types.ModuleType and not self._is_own(value):
                self.objects.setdefault(id(value), (module, name))
            elif kind in CONTAINERS:
                self.containers.setdefault(id(value), (module, name))
            elif self._is_own(value):
                if with_patches and name not in _NO_PATCHES:
                    self._patches.append(on_import(module, _set, (name,), value))
            elif issubclass(kind, type):
                if (
                    with_patches
                    and objects.is_written_in_python(value)
                    and vars(value).get("__module__") == module
                ):
                    for key, each in self._without_library_functions(vars(value)):
                        if self._is_own(each):
                            self._patches.append(on_import(module, _set, (name, key), each))
            elif kind is functools.partial and getattr(value.func, "__name__", None) == name:
                if with_patches and is_plain((value.args, value.keywords), 3):
                    self._patches.append(on_import(module, _bind, name, value.args, value.keywords))
            elif kind is types.FunctionType:
                continue
            elif (home := str(kind.__module__)) == module:
                self.objects[id(value)] = module, name
            elif home.partition(".")[0] in (package, f"_{package}") or kind is object:
                self.objects.setdefault(id(value), (module, name))

    def _without_library_functions(self, scope: Mapping[str, Any]) -> list[tuple[str, Any]]:
        """Return the items of `scope`, less library functions and constants, which are nine tenths."""
        function, own_scopes = types.FunctionType, self._own_scopes
        return [
            (name, each)
            for name, each in list(scope.items())
            if (kind := type(each)) not in _NEVER_OWN
            and (kind is not function or each.__closure__ or id(each.__globals__) in own_scopes)
        ]

    def _is_own(self, value: Any) -> bool:
        """Is this the program's own module, function or class, an instance of one, or a thin wrapper?"""
        kind = type(value)
        if kind is types.ModuleType:
            return (name := namespace_of(value).get("__name__")) not in MAIN and is_own_module(name)
        if kind is types.FunctionType:
            if id(value.__globals__) in self._own_scopes:
                return True
            return value.__closure__ is not None and value.__module__ in self._own
        if kind in _WRAPPERS:
            return self._is_own(getattr(value, _WRAPPERS[kind]))
        return vars(value if issubclass(kind, type) else kind).get("__module__") in self._own

    def _is_programs_stream(self, stream: Any) -> bool:
        name = stream.name if type(stream) is io.TextIOWrapper and hasattr(stream.buffer, "raw") else None
        return self._is_own(stream) or (type(name) is str and not name.startswith("<"))

    def state(self, used: Iterable[object], mentioned: set[str]) -> list[Call]:
        """Return the calls that give a worker the state of the libraries.

        `used` are the values of the program's globals, and `mentioned` the names in its code.
        """
        rows = (row(sys.modules[module]) for module, row in TABLE.items() if module in sys.modules)
        return [*_settings(used, mentioned), *self._patches, *(call for row in rows for call in row)]


def _set(path: tuple[str, ...], value: object, module: types.ModuleType) -> None:
    if type(value) in CONTAINERS:
        copies.refill(copies.library_container(module.__name__, path, type(value)), copy.copy(value))
    elif path[1:] and hasattr(module, path[0]):
        rebuild.set_attribute(rebuild.find(module.__name__, *path[:-1]), path[-1], value)
    elif not path[1:]:
        namespace_of(module)[path[0]] = value


def _bind(name: str, arguments: tuple[object, ...], keywords: dict[str, object], module: object) -> None:
    """Repeat a patch such as `builtins.print = functools.partial(print, flush=True)`."""
    if function := getattr(module, name, None):
        function = function.func if type(function) is functools.partial else function
        setattr(module, name, functools.partial(function, *arguments, **keywords))


def _settings(used: Iterable[object], mentioned: set[str]) -> Iterator[Call]:
    """Yield calls that set the library values which the program names, such as `CartPoleEnv.gravity`."""
    roots: list[Any] = [*used, *(each for name, each in loaded_modules().items() if name in mentioned)]
    for holder in walk(filter(_home, roots), lambda each: filter(_home, _named(each, mentioned).values())):
        for name, value in _named(holder, mentioned).items():
            # An alias, as after `np.int = int`, is sent. The worker has the library's own definitions.
            is_alias = is_definition(value) and has_name(value) and value.__name__ != name
            if is_alias or is_plain(value, 3):
                path = (*holder.__qualname__.split("."), name) if issubclass(type(holder), type) else (name,)
                yield on_import(_home(holder), _set, path, value)


def _home(holder: Any) -> str:
    """Return the module name of a library's module or class, or "" if its settings cannot be sent."""
    if issubclass(type(holder), types.ModuleType):
        module = str(namespace_of(holder).get("__name__"))
    elif issubclass(type(holder), type) and objects.is_written_in_python(holder):
        module = str(vars(holder).get("__module__"))
    else:
        return ""
    if is_own_module(module) or module.partition(".")[0] in _PER_PROCESS or module not in sys.modules:
        return ""
    is_lost = issubclass(type(holder), type) and (hasattr(holder, "__members__") or not has_name(holder))
    return "" if is_lost else module


def _named(holder: Any, mentioned: set[str]) -> dict[str, Any]:
    scope = vars(holder) if issubclass(type(holder), type) else namespace_of(holder)
    return {name: scope[name] for name in scope.keys() & mentioned if name[:1] != "_"}
