"""Attach the hooks to a backend, now or as soon as it is imported."""

from __future__ import annotations

import sys
import threading
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from ..watch import peers
from . import child, connection, launch
from .backend import Backend, get_backend

__all__ = ["attach", "attach_everywhere"]

_lock = threading.RLock()


def attach(name: str) -> Backend:
    backend = get_backend(name)
    with _lock:
        if not backend.attached:
            backend.attached = True
            if launch.hook(backend) and child.hook(backend):
                peers.exit_checks.append(backend.util.is_exiting)
                peers.child_listers.append(lambda: launch.running_pids(backend))
                connection.hook(backend)
    return backend


def attach_everywhere() -> None:
    attach("multiprocessing")
    if "multiprocess" in sys.modules:
        attach("multiprocess")
    elif not any(isinstance(finder, _OnImport) for finder in sys.meta_path):
        sys.meta_path.insert(0, _OnImport())


class _OnImport:
    """Waits for `import multiprocess`, which loads dill and is too slow to do just in case."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "multiprocess":
            return None
        for finder in sys.meta_path:
            if finder is not self and hasattr(finder, "find_spec"):
                spec = finder.find_spec(name, path, target)
                if spec and spec.loader:
                    spec.loader = _ThenAttach(spec.loader)  # type: ignore[assignment]
                    return spec
        return None


class _ThenAttach:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        attach("multiprocess")
