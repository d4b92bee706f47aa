"""The one finder of this package on `sys.meta_path`: learn of an import, or change what it loads."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from . import package_loader

Listener = Callable[[ModuleType], object]
# Is given a module's name and what the other finders have found. It may return a spec to use instead.
Hook = Callable[[str, ModuleSpec | None], ModuleSpec | None]
# A process may have run out of memory or of descriptors, or this package may have been removed.
NO_IMPORT = (ImportError, MemoryError, OSError)


def when_imported(name: str, listener: Listener) -> None:
    """Call `listener` now if the module is loaded, and at each later import or reload."""
    _finder.listeners.setdefault(name, []).append(listener)
    _finder.go_first()
    if (module := sys.modules.get(name)) is not None:
        listener(module)


def load_package_quickly() -> None:
    _finder.go_first()


def add_hook(hook: Hook, wants: Callable[[str], bool]) -> None:
    """Ask `hook` about each import whose name it `wants`."""
    _finder.hooks[hook] = wants
    _finder.go_first()


def remove_hook(hook: Hook) -> bool:
    """Stop asking `hook` about imports. Return whether it had been added."""
    return _finder.hooks.pop(hook, None) is not None


def run_inside(spec: ModuleSpec, around: Callable[[ModuleType], AbstractContextManager[None]]) -> None:
    """Have the module of `spec` run in the `with` block of `around(module)`."""
    if hasattr(spec.loader, "exec_module"):
        spec.loader = _Loader(spec, around)  # type: ignore[assignment]


class _Finder:
    """Finds nothing by itself: it asks the other finders, and passes on their answer."""

    def __init__(self) -> None:
        self.listeners: dict[str, list[Listener]] = {}
        self.hooks: dict[Hook, Callable[[str], bool]] = {}
        self._asking: set[tuple[int, str]] = set()  # Stops recursion: another such finder asks us in turn.

    def go_first(self) -> None:
        if sys.meta_path[:1] != [self]:
            package_loader.remember_loaded()
            sys.meta_path[:] = [self, *(each for each in sys.meta_path if each is not self)]

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if package_loader.IS_USED and name.startswith("winsafe_mp.") and path:
            return package_loader.find_package_module(name, path[0], is_reload=target is not None)
        question = threading.get_ident(), name
        hooks = [hook for hook, wants in list(self.hooks.items()) if wants(name)]
        if not (hooks or name in self.listeners) or question in self._asking:
            return None
        self._asking.add(question)
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            self._asking.discard(question)
        for hook in reversed(hooks):
            if instead := hook(name, spec):
                return instead
        if spec and name in self.listeners:
            run_inside(spec, lambda module: self._then_tell(name, module))
        return spec

    @contextmanager
    def _then_tell(self, name: str, module: ModuleType) -> Iterator[None]:
        yield
        for listener in self.listeners[name]:
            listener(module)


class _Loader:
    def __init__(
        self, spec: ModuleSpec, around: Callable[[ModuleType], AbstractContextManager[None]]
    ) -> None:
        self._spec, self._around = spec, around
        self._stock: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_stock"), name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._spec.loader = self._stock  # The module never sees this wrapper.
        with self._around(module):
            self._stock.exec_module(module)

    # `warnings` skips the frames of such a file, and so blames the importing line, as filters expect.
    exec_module.__code__ = exec_module.__code__.replace(co_filename="<importlib._bootstrap, for winsafe_mp>")


_finder = _Finder()
