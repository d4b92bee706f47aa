"""Change a function or a method of another package, once that package has been imported.

The tables in `_processes/patches` and in `_libraries` say what to change, and this is how.
"""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable, Iterable
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

_GENERATOR = 0x20  # `inspect.CO_GENERATOR`, without that module's slow import.
_IMMUTABLE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE


class OtherShape(Exception):
    """Raised before anything is touched, if this version of a package is not as a change expects."""


def find(root: object, path: str) -> Any:
    return functools.reduce(getattr, filter(None, path.split(".")), root)


def require(root: object, needs: Iterable[str]) -> None:
    """Raise `OtherShape` unless `root` has all of `needs`.

    A need is "name", "name(a, b)" for a function whose parameters begin so, or "name:a" for one whose
    code mentions the attribute `a`.
    """
    for need in needs:
        name, _, attribute = need.partition(":")
        name, _, parameters = name.rstrip(")").partition("(")
        try:
            found = find(root, name)
        except (AttributeError, ImportError):
            raise OtherShape(f"it has no {name}") from None
        while hasattr(found, "__wrapped__"):
            found = found.__wrapped__
        code = getattr(found, "__code__", None)
        takes = ", ".join(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount] if code else ())
        if parameters and not f"{takes},".startswith(f"{parameters},"):
            raise OtherShape(f"it takes {takes or 'nothing'}, not {parameters}")
        if attribute and not (code and attribute in code.co_names):
            raise OtherShape(f"its {name} does not use {attribute}")


def load_change(name: str) -> Any:
    """Return the function that a table names as "file.function". So no file is loaded before its use."""
    file, _, function = name.rpartition(".")
    return getattr(importlib.import_module(f"winsafe_mp.{file}"), function)


def replace(root: Any, target: str, change: Callable[[Any], Any], *, aliased: bool) -> object:
    """Put what `change` makes of the target in its place, and return what is there now.

    `change` returns None if it has altered the target itself. Of a static or class method, it gets and
    returns the plain function. With `aliased`, the names that programs have imported are covered too.
    """
    path, _, name = target.rpartition(".")
    owner = find(root, path)
    if isinstance(owner, type) and owner.__flags__ & _IMMUTABLE:
        raise OtherShape("this build of the class cannot be changed")
    method = vars(owner).get(name)
    kind = type(method) if isinstance(method, (staticmethod, classmethod)) else None
    stock = method.__func__ if kind else find(owner, name)
    if aliased and can_redirect(stock):
        redirect(stock, change)
    elif (ours := change(stock)) is not None:
        if isinstance(stock, BuiltinFunctionType):
            ours = _Builtin(stock, ours, owner.__name__, name)
        elif isinstance(ours, FunctionType):
            functools.update_wrapper(ours, stock)
        setattr(owner, name, kind(ours) if kind else ours)
        if aliased:
            _replace_aliases(stock, ours)
    return find(owner, name)


def can_redirect(function: object) -> bool:
    """The code of a closure or a generator can be swapped only for code of the same kind."""
    if not isinstance(function, FunctionType):
        return False
    return not (function.__closure__ or function.__code__.co_flags & _GENERATOR)


def redirect(function: Any, change: Callable[[Any], Any]) -> None:
    """Make `function` call `change(copy of function)`. Every earlier reference to it is then covered."""
    stock = FunctionType(function.__code__, function.__globals__, None, function.__defaults__)
    stock.__kwdefaults__ = function.__kwdefaults__
    for name in functools.WRAPPER_ASSIGNMENTS:
        setattr(stock, name, getattr(function, name))
    stock.__dict__ = dict(vars(function))

    def forward(*args: Any, _winsafe_mp: Any, **kwargs: Any) -> Any:
        return _winsafe_mp(*args, **kwargs)

    function.__kwdefaults__ = {"_winsafe_mp": change(stock)}
    function.__code__, function.__defaults__ = forward.__code__, None
    vars(function)["__wrapped__"] = stock


def _replace_aliases(stock: object, ours: object) -> None:
    """Cover `from library import name` in the modules that have run already."""
    for name, module in list(sys.modules.items()):
        if issubclass(type(module), ModuleType) and name.partition(".")[0] != "winsafe_mp":
            names = object.__getattribute__(module, "__dict__")  # `vars()` would load a lazy module.
            names.update({alias: ours for alias, value in list(names.items()) if value is stock})


class _Builtin:
    """Stands in for a built-in function, so it pickles by name and does not bind as a method."""

    def __init__(self, stock: Callable[..., Any], ours: Callable[..., Any], module: str, name: str) -> None:
        functools.update_wrapper(self, stock)
        self.__module__, self._name, self._ours = module, name, ours

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._ours(*args, **kwargs)

    def __reduce__(self) -> str:
        return self._name
