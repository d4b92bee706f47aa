"""Learn when a module has been imported, without importing it."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Collection, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

__all__ = ["watch_imports"]

Listener = Callable[[str, ModuleType], None]


def watch_imports(names: Collection[str], listener: Listener) -> None:
    """Call `listener` for each of `names` that is loaded, and again whenever one is imported or reloaded."""
    others = [finder for finder in sys.meta_path if not isinstance(finder, _Finder)]
    sys.meta_path[:] = [_Finder(names, listener), *others]
    for name in sorted(names):
        if (module := sys.modules.get(name)) is not None:
            listener(name, module)


class _Finder:
    """Finds nothing by itself: it asks the other finders, and wraps the loader of their answer."""

    def __init__(self, names: Collection[str], listener: Listener) -> None:
        self._names, self._listener = names, listener
        self._asking: set[tuple[int, str]] = set()  # Another hook of this kind will ask us in turn.

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._names or (question := (threading.get_ident(), name)) in self._asking:
            return None
        self._asking.add(question)
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            self._asking.discard(question)
        if spec and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec, self._listener)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, spec: ModuleSpec, listener: Listener) -> None:
        self._spec, self._listener = spec, listener
        self._stock: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_stock"), name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._spec.loader = self._stock  # The module never sees this wrapper.
        self._stock.exec_module(module)
        self._listener(self._spec.name, module)
