"""What a row of the table says, and how it is applied."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable, Iterable
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any, NamedTuple

from .._redirect import can_redirect, redirect

__all__ = ["OtherShape", "Row", "apply_rows"]


class Row(NamedTuple):
    """One change to another library.

    Attributes:
        module: The module that defines the target.
        target: A function, a class or "Class.method" in it. Empty for the module itself.
        change: "file.function" in this package. It is given the target, and returns what takes its
            place, or None if it has changed the target itself.
        takes: The names of the target's first parameters, where the change relies on them.
        when: Asked at the import, and again at each `install()`.
    """

    module: str
    target: str
    change: str
    takes: tuple[str, ...] = ()
    when: Callable[[], bool] = lambda: True


class OtherShape(Exception):
    """Raised by a change, before it touches anything, if the library is not as it expects."""


# For each row, the objects that already carry its change. A reload makes new ones, or leaves the old.
_changed: dict[Row, list[object]] = {}


def apply_rows(table: Iterable[Row], name: str, module: ModuleType) -> None:
    for row in table:
        if row.module == name and row.when():
            try:
                _apply(row, module)
            except (AttributeError, ImportError, OtherShape) as error:
                from .. import _log

                what = f"{row.module}.{row.target}".rstrip(".")
                _log.warning(f"skipped {what}: winsafe_mp does not know this version of it ({error})")


def _apply(row: Row, module: ModuleType) -> None:
    *path, name = row.target.split(".")
    owner: Any = functools.reduce(getattr, path, module)
    stock = getattr(owner, name) if name else module
    changed = _changed.setdefault(row, [])
    if any(stock is each for each in changed):
        return
    if row.takes:
        _check_parameters(stock, row.takes)
    file, function = row.change.split(".")
    change = getattr(importlib.import_module(f"{__package__}.{file}"), function)
    if owner is module and can_redirect(stock):
        redirect(stock, change)
    elif (ours := change(stock)) is not None:
        if isinstance(stock, BuiltinFunctionType):
            ours = _Builtin(stock, ours, row)
        elif isinstance(stock, FunctionType):
            functools.update_wrapper(ours, stock)
        setattr(owner, name, ours)
        if owner is module:
            _replace_aliases(stock, ours)
        for others in _changed.values():  # Ours calls the stock one, so it carries the earlier changes too.
            if any(stock is each for each in others):
                others.append(ours)
        stock = ours
    changed.append(stock)


def _check_parameters(target: Any, expected: tuple[str, ...]) -> None:
    import inspect

    try:
        found = tuple(inspect.signature(target).parameters)
    except (TypeError, ValueError) as error:
        raise OtherShape(error) from error
    if found[: len(expected)] != expected:
        raise OtherShape(f"it takes {', '.join(found) or 'nothing'}, not {', '.join(expected)}")


def _replace_aliases(stock: object, ours: object) -> None:
    """Cover `from library import name` in the modules that have run already."""
    for name, module in list(sys.modules.items()):
        if issubclass(type(module), ModuleType) and name.partition(".")[0] != "winsafe_mp":
            names = object.__getattribute__(module, "__dict__")  # `vars()` would load a lazy module.
            names.update({alias: ours for alias, value in list(names.items()) if value is stock})


class _Builtin:
    """Stands in for a built-in function, so it pickles by name and does not bind as a method."""

    def __init__(self, stock: Callable[..., Any], ours: Callable[..., Any], row: Row) -> None:
        functools.update_wrapper(self, stock)
        self.__module__, self._name, self._ours = row.module, row.target, ours

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._ours(*args, **kwargs)

    def __reduce__(self) -> str:
        return self._name
