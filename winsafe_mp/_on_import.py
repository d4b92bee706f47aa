"""Learn when a module has been imported, without importing it."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

__all__ = ["when_imported"]

Listener = Callable[[ModuleType], object]

_listeners: dict[str, list[Listener]] = {}


def when_imported(name: str, listener: Listener) -> None:
    """Call `listener` now if the module is loaded, and at each later import or reload. Safe to repeat."""
    if listener not in (listeners := _listeners.setdefault(name, [])):
        listeners.append(listener)
    if sys.meta_path[:1] != [_finder]:
        sys.meta_path[:] = [_finder, *(each for each in sys.meta_path if each is not _finder)]
    if (module := sys.modules.get(name)) is not None:
        listener(module)


class _Finder:
    """Finds nothing by itself: it asks the other finders, and wraps the loader of their answer."""

    def __init__(self) -> None:
        self._asking: set[tuple[int, str]] = set()  # Another hook of this kind will ask us in turn.

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _listeners or (question := (threading.get_ident(), name)) in self._asking:
            return None
        self._asking.add(question)
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            self._asking.discard(question)
        if spec and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._stock: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_stock"), name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._spec.loader = self._stock  # The module never sees this wrapper.
        self._stock.exec_module(module)
        for listener in _listeners[self._spec.name]:
            listener(module)


_finder = _Finder()
