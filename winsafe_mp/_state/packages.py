"""Sort the installed packages by what a start like a fork does about their Python state, and checksum it."""

from __future__ import annotations

import contextlib
import contextvars
import importlib
import io
import itertools
import opcode
import sys
import threading
from collections.abc import Iterable, Mapping
from types import FunctionType, ModuleType
from typing import Any

from .._base import log
from .._base.own_code import PLUMBING, is_own_module, loaded_modules, namespace_of
from .._base.patching import stock_of
from .._pickling import objects
from .._pickling.definitions import is_definition
from .checksums import checksum

# These exist to hold settings, so they are copied as own code is. With True, even if own code does not name
# the package: a trainer's library often calls it for the program.
_COPIED = {"gin": True, "loguru": True, "omegaconf": True, "hydra": True, "yaml": False, "ruamel": False}
# These change only their caches, and what `library_table` or `env_ids` sends. Most are also slow to checksum.
_NOT_COMPARED = {
    *("numpy", "torch", "matplotlib", "pandas", "absl", "sklearn", "jax", "gymnasium", "gym"),
    *("stable_baselines3", "sb3_contrib", "scipy", "sympy", "numba", "torchvision"),
    *("IPython", "pytest", "_pytest", *PLUMBING),
}
_DEEPEST, _MOST_ITEMS = 3, 10

Path = tuple[str, ...]  # A global's name, and the names of the attributes that lead on from it.
Checksums = dict[Path, int]


def named_packages(scopes: Iterable[Mapping[str, Any]], names: set[str]) -> set[str]:
    """Name the installed packages among `names`, and those of the values in `scopes`."""
    homes: set[object] = set(names)
    for value in (each for scope in scopes for each in list(scope.values())):
        if issubclass(type(value), ModuleType):
            homes.add(namespace_of(value).get("__name__"))
        else:
            homes.add((value if is_definition(value) else type(value)).__module__)
    packages = {str(each).partition(".")[0] for each in homes if each in sys.modules}
    return {each for each in packages - sys.stdlib_module_names if not is_own_module(each)}


def modules_of(packages: Iterable[str]) -> dict[str, dict[str, Any]]:
    """Return the globals of the loaded modules of `packages`, but not of native or still lazy ones."""
    packages = set(packages)
    found = {
        name: namespace_of(each)
        for name, each in loaded_modules().items()
        if name.partition(".")[0] in packages and type(each).__module__ != "importlib.util"
    }
    return {
        name: scope
        for name, scope in found.items()
        if scope.get("__name__") == name and str(scope.get("__file__")).endswith((".py", ".pyc"))
    }


def copied_modules(named: set[str]) -> dict[str, dict[str, Any]]:
    return modules_of(name for name, always in _COPIED.items() if always or name in named)


def users_of_gin() -> list[str]:
    """Name the modules that may add to gin as they are imported, which it refuses once it is locked."""
    gin = sys.modules.get("gin")
    return (
        [name for name, each in loaded_modules().items() if namespace_of(each).get("gin") is gin]
        if gin
        else []
    )


def try_to_import(modules: Iterable[str]) -> None:
    """In a worker: import what the parent has. One that fails does so again where the program imports it."""
    for name in modules:
        try:
            sys.modules.get(name) or importlib.import_module(name)
        except Exception as error:
            log.info(f"a worker cannot import its parent's {name}: {error!r}")


def compared_checksums(named: set[str]) -> dict[str, Checksums]:
    return {
        name: of_module(scope) for name, scope in modules_of(named - _COPIED.keys() - _NOT_COMPARED).items()
    }


def of_module(scope: Mapping[str, Any]) -> Checksums:
    found: Checksums = {}
    _add_attributes(found, (), scope, scope["__name__"])
    return found


def _add_attributes(found: Checksums, path: Path, attributes: Mapping[str, Any], module: str) -> None:
    for name, each in list(attributes.items()):
        kind = type(value := stock_of(each))
        if type(name) is not str or name[:2] == "__" or issubclass(kind, ModuleType):
            continue
        with contextlib.suppress(Exception):  # Another thread is changing it, or it is of an odd kind.
            if issubclass(kind, type) and value.__name__ == name:
                if not path and value.__module__ == module:
                    _add_attributes(found, (name,), vars(value), module)
            elif not (kind is FunctionType and value.__name__ == name) and not (
                path and hasattr(kind, "__get__")
            ):
                _add(found, (*path, name), value, module)


def _add(found: Checksums, path: Path, value: Any, module: str, is_item: bool = False) -> None:
    kind = type(value)
    if not is_item:
        found[path] = found.get(path, 0) + checksum(_state_of(value))
    if kind in objects.ATOMS or len(path) > _DEEPEST:
        return
    if kind in (list, tuple, dict, contextvars.ContextVar):
        items = (
            value.values() if kind is dict else [value.get(None)] if kind is contextvars.ContextVar else value
        )
        for each in itertools.islice(items, 0 if is_item else _MOST_ITEMS):
            _add(found, path, each, module, is_item=True)
    elif issubclass(kind, threading.local):
        _add_attributes(found, path, vars(value), module)
    elif str(kind.__module__).partition(".")[0] == module.partition(".")[0] and not issubclass(kind, type):
        _add_attributes(found, path, {**objects.attributes_of(value), **objects.slots_of(value)}, module)


def _state_of(value: Any) -> object:
    """Return what to checksum: for a few kinds of object, that is not `value` itself."""
    kind = type(value)
    if kind is FunctionType:  # Only a lambda by its code: others may compile themselves anew at first use.
        given = list(value.__defaults__ or ())
        if opcode.opmap["STORE_DEREF"] not in value.__code__.co_code[::2]:  # Or its closure is its memory.
            given += (each.cell_contents for each in value.__closure__ or ())
        if value.__name__ == "<lambda>":
            given += value.__code__.co_code, *value.__code__.co_names, *value.__code__.co_consts
        return value.__qualname__, [each for each in given if type(each) in objects.ATOMS]
    if kind is contextvars.ContextVar:
        return value.get(None)
    if kind in (io.TextIOWrapper, io.BufferedWriter) and isinstance(value.name, str):
        return value.name[:1] == "<" or value.name
    if kind.__module__ == "random" or kind.__module__.startswith("numpy.random"):
        return getattr(value, "bit_generator", value).__reduce__()[2:]
    return value
