"""`like_linux`: the Unix names that Windows gets. `_patches.table` lists the functions that must do more.

Only the program's own code sees a new name. A library that looks for one is asking whether this is Unix.
"""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import importlib
import io
import os
from importlib.machinery import ModuleSpec
from types import ModuleType

from .._base.import_hook import add_hook
from .._base.own_code import is_called_by_own_code
from . import delivery, file_locks, groups, limits, scheduling, signals, users, waits


def _named(home: object, names: str) -> dict[str, object]:
    return {name: getattr(home, name) for name in names.split()}


NEW_MODULES: dict[str, dict[str, object]] = {
    "resource": {
        **limits.RESOURCE_CONSTANTS,
        **_named(limits, "getrlimit setrlimit getrusage getpagesize error"),
    },
    "fcntl": _named(file_locks, "flock lockf LOCK_SH LOCK_EX LOCK_NB LOCK_UN"),
    "pwd": _named(users, "getpwuid getpwnam"),
}
NEW_NAMES: dict[str, dict[str, object]] = {
    "os": {
        **_named(users, "getuid geteuid uname"),
        **_named(scheduling, "nice sched_getaffinity sched_setaffinity"),
        **_named(groups, "setsid setpgid setpgrp getpgid getpgrp killpg"),
    },
    "signal": {**delivery.Signal.__members__, **_named(signals, "alarm setitimer getitimer ITIMER_REAL")},
}


def provide(os_module: object) -> None:
    add_hook(_offer_module, NEW_MODULES.__contains__)
    for name, values in (NEW_MODULES | NEW_NAMES).items():  # A worker finds them here when it unpickles.
        module = sys.modules[f"{__name__}.{name}"] = ModuleType(f"{__name__}.{name}")
        vars(module).update(values)
    for name in NEW_NAMES:
        _add_names(importlib.import_module(name))
    for name, value in (("HOME", os.path.expanduser("~")), ("USER", os.environ.get("USERNAME"))):
        if value and value != "~":
            os.environ.setdefault(name, value)
    groups.begin()
    waits.begin()
    scheduling.inherit_niceness()
    for stream in () if os.environ.get("PYTHONIOENCODING") else (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors=stream.errors)


def _add_names(module: ModuleType) -> None:
    stock, home = vars(module).get("__getattr__"), module.__name__
    ours = sys.modules[f"{__name__}.{home}"]

    def __getattr__(name: str) -> object:
        if name in NEW_NAMES[home] and is_called_by_own_code():
            return getattr(ours, name)
        if stock:
            return stock(name)
        raise AttributeError(f"module {home!r} has no attribute {name!r}")

    vars(module)["__getattr__"] = __getattr__


def _offer_module(name: str, found: ModuleSpec | None) -> ModuleSpec | None:
    """Offer a Unix module to the program under our own name, so no library sees it in `sys.modules`."""
    is_offered = not found and is_called_by_own_code("importlib")
    return ModuleSpec(f"{__name__}.{name}", _Loader()) if is_offered else None  # type: ignore[arg-type]


class _Loader:
    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return sys.modules[spec.name]

    def exec_module(self, module: ModuleType) -> None:
        """Do nothing: `provide` has filled the module already."""
