"""Learn of an import without causing it."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Listener = Callable[[ModuleType], object]


# Is given a module that has been found. It may return a context, in which that module then runs.
Observer = Callable[[ModuleSpec], AbstractContextManager[None] | None]


_listeners: dict[str, list[Listener]] = {}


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
