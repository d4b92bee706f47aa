"""Let a worker do without importing the script, and import it after all if that turns out to be needed."""

from __future__ import annotations

import sys
from typing import Any, NamedTuple

from ..patches.backend import get_backend

__all__ = ["Script", "describe_script", "import_on_demand"]


class Script(NamedTuple):
    module: str | None
    path: str | None
    names: frozenset[str]


def describe_script() -> Script:
    main = sys.modules["__main__"]
    module = getattr(getattr(main, "__spec__", None), "name", None)
    names = frozenset(name for name in list(vars(main)) if not name.startswith("__"))
    return Script(module, None if module else getattr(main, "__file__", None), names)


def import_on_demand(script: Script) -> None:
    """Import the script when one of its names is asked of `__main__`, as unpickling by name does."""
    if not script.path and (not script.module or script.module.rpartition(".")[2] == "__main__"):
        return
    from importlib.machinery import ModuleSpec

    backend, stand_in = get_backend("multiprocessing"), vars(sys.modules["__main__"])

    def lookup(name: str) -> Any:
        if name not in script.names:
            raise AttributeError(f"module '__main__' has no attribute {name!r}")
        if stand_in.pop("__getattr__", None):
            stand_in.update(__file__=None, __spec__=None)
            me = backend.process.current_process()
            me._inheriting = True  # So that a script with no guard is stopped, as in any spawned child.
            try:
                key = "init_main_from_name" if script.module else "init_main_from_path"
                backend.module("spawn").prepare({key: script.module or script.path})
            finally:
                del me._inheriting
        return getattr(sys.modules["__main__"], name)

    # With these, the worker's own children import the script as they would have.
    stand_in.update(__getattr__=lookup, __spec__=script.module and ModuleSpec(script.module, None))
    if script.path:
        stand_in["__file__"] = script.path
