"""Change a function or a method of another package, once that package has been imported.

The tables in `_processes/patches` and in `_libraries` say what to change, and this is how.
"""

from __future__ import annotations

import functools
import importlib
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from importlib.machinery import ModuleSpec
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

Listener = Callable[[ModuleType], object]

# Is given a module that has been found. It may return a context, in which that module then runs.
Observer = Callable[[ModuleSpec], AbstractContextManager[None] | None]

_GENERATOR = 0x20  # `inspect.CO_GENERATOR`, without that module's slow import.
_IMMUTABLE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE
_listeners: dict[str, list[Listener]] = {}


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


# Learning of an import, without causing it


def when_imported(name: str, listener: Listener) -> None:
    """Call `listener` now if the module is loaded, and at each later import or reload. Safe to repeat."""
    if listener not in (listeners := _listeners.setdefault(name, [])):
        listeners.append(listener)
    _finder.go_first()
    if (module := sys.modules.get(name)) is not None:
        listener(module)


def observe_imports(observer: Observer | None) -> None:
    """Have `observer` asked about every import from now on, or with None, nobody."""
    _finder.observer = observer
    _finder.go_first()


class _Finder:
    """Finds nothing by itself: it asks the other finders, and wraps the loader of their answer."""

    def __init__(self) -> None:
        self._asking: set[tuple[int, str]] = set()  # Another hook of this kind will ask us in turn.
        self.observer: Observer | None = None

    def go_first(self) -> None:
        if sys.meta_path[:1] != [self]:
            sys.meta_path[:] = [self, *(each for each in sys.meta_path if each is not self)]

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        question, observer = (threading.get_ident(), name), self.observer
        if not (name in _listeners or observer) or question in self._asking:
            return None
        self._asking.add(question)
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            self._asking.discard(question)
        if spec and hasattr(spec.loader, "exec_module"):
            context = observer(spec) if observer else None
            if context or name in _listeners:
                spec.loader = _Loader(spec, context or nullcontext())  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, spec: ModuleSpec, context: AbstractContextManager[None]) -> None:
        self._spec, self._context = spec, context
        self._stock: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_stock"), name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._spec.loader = self._stock  # The module never sees this wrapper.
        with self._context:
            self._stock.exec_module(module)
            for listener in _listeners.get(self._spec.name, ()):
                listener(module)


_finder = _Finder()
