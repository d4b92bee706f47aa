"""Put a function of ours in the place of another package's. Every such change is made by `replace`."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

# Is given the stock object. It returns what takes its place, or None if it has altered that object itself.
Change = Callable[[Any], Any]

_GENERATOR = 0x20  # `inspect.CO_GENERATOR`, without that module's slow import.
_IMMUTABLE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE


class OtherShape(Exception):
    """Raised before anything is touched, if this version of a package is not as a change expects."""


def find(root: object, path: str) -> Any:
    return functools.reduce(getattr, filter(None, path.split(".")), root)


def replace(root: Any, target: str, change: Change, *, aliased: bool = False) -> Callable[[], None]:
    """Put what `change` makes of the target in its place. Return a function that puts the target back.

    Of a static or class method, `change` gets and returns the plain function. With `aliased`, the names
    under which programs have imported the target are covered too, and that part is never undone.
    """
    path, _, name = target.rpartition(".")
    owner = find(root, path)
    if isinstance(owner, type) and owner.__flags__ & _IMMUTABLE:
        raise OtherShape("this build of the class cannot be changed")
    before = vars(owner).get(name)
    kind = type(before) if isinstance(before, (staticmethod, classmethod)) else None
    stock = before.__func__ if kind else find(owner, name)
    if isinstance(stock, Builtin):  # Patched before: change what it calls, and add no second wrapper.
        return replace(stock, "calls", change)
    # NumPy's functions call an inner one, and must stay the objects that `__array_function__` is given.
    if aliased and _can_redirect(inner := getattr(stock, "_implementation", stock)):
        _redirect(inner, change)
    elif (ours := change(stock)) is not None:
        if isinstance(stock, BuiltinFunctionType):
            ours = Builtin(stock, ours, getattr(owner, "__name__", ""), name)
        elif isinstance(ours, FunctionType):
            ours = functools.update_wrapper(_as_generator(ours) if _is_generator(stock) else ours, stock)
        setattr(owner, name, kind(ours) if kind else ours)
        if aliased:
            _replace_aliases(stock, ours)
    after = vars(owner).get(name)

    def undo() -> None:
        if vars(owner).get(name) is after:  # Keep what the program has put there since.
            delattr(owner, name) if before is None else setattr(owner, name, before)

    return undo


def stock_of(value: Any) -> Any:
    """Return what `replace` has put `value` in the place of, or else `value` itself."""
    while type(value) is Builtin or (
        type(value) is FunctionType
        and "__wrapped__" in vars(value)
        and value.__globals__.get("__name__", "").startswith("winsafe_mp.")
    ):
        value = vars(value)["__wrapped__"]
    return value


def _is_generator(function: object) -> bool:
    return isinstance(function, FunctionType) and bool(function.__code__.co_flags & _GENERATOR)


def _as_generator(function: Callable[..., Any]) -> Callable[..., Any]:
    """What replaces a generator function must be one too, and do nothing until it is first advanced."""

    def generator(*args: Any, **kwargs: Any) -> Any:
        return (yield from function(*args, **kwargs))

    return generator


def _can_redirect(function: object) -> bool:
    """Can `function` take other code? A closure's or a generator's must be code of the same kind."""
    if not isinstance(function, FunctionType):
        return False
    return not (function.__closure__ or _is_generator(function))


def _redirect(function: Any, change: Change) -> None:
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


class Builtin:
    """Stands in for a built-in function, so it pickles by name and does not bind as a method."""

    def __init__(self, stock: Callable[..., Any], calls: Callable[..., Any], module: str, name: str) -> None:
        functools.update_wrapper(self, stock)
        self.__module__, self._name, self.calls = module, name, calls

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.calls(*args, **kwargs)

    def __reduce__(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return f"<winsafe_mp: {vars(self)['__wrapped__']!r}>"
