"""`like_linux`: the table of the Unix calls that Windows gets. Import it on Windows only.

Only the program's own code sees a new name. A library that looks for one is asking whether this is Unix.
"""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import functools
import importlib
import io
import math
import os
import pathlib
import time
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from multiprocessing import connection
from types import ModuleType
from typing import Any

from .._base.import_hook import when_imported
from .._base.own_code import is_called_by_own_code
from .._base.patching import replace
from .._patches.files import default_to_utf8
from . import file_locks, groups, limits, scheduling, signals, users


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
    "signal": {**signals.Signal.__members__, **_named(signals, "alarm setitimer getitimer ITIMER_REAL")},
}


def _select(stock: Callable[..., Any]) -> Callable[..., Any]:
    def select(readers: Any, writers: Any, others: Any, timeout: float | None = None, /) -> Any:
        readers, writers, others = list(readers), list(writers), list(others)
        if not (readers or writers or others) and timeout is not None:
            time.sleep(timeout)
            return [], [], []
        if not any(map(_is_pipe, [*readers, *writers, *others])):
            return stock(readers, writers, others, timeout)
        if writers:
            raise OSError(
                "Windows cannot tell whether a pipe has room for a message. Call send(), which waits."
            )
        end = math.inf if timeout is None else time.monotonic() + timeout
        while not (ready := connection.wait(readers, min(end - time.monotonic(), 0.1))):  # An alarm may come.
            if time.monotonic() >= end:
                break
        return [each for each in readers if each in ready], [], []

    return select


def _is_pipe(value: object) -> bool:
    return any(each.__name__ == "PipeConnection" for each in type(value).__mro__)


def _posix_path(stock: Callable[..., Any]) -> Callable[..., Any]:
    def __new__(cls: type, *parts: Any, **options: Any) -> Any:
        """A pickle from Linux gives its paths as calls of this class."""
        return pathlib.WindowsPath(*parts) if cls is pathlib.PosixPath else stock(cls, *parts, **options)

    return __new__


# Functions that Windows has, and that must do more: the module, the target, and its change.
_CHANGES: tuple[tuple[str, str, Callable[[Any], Any]], ...] = (
    ("signal", "signal", signals.set_handler),
    ("signal", "getsignal", signals.get_handler),
    ("signal", "raise_signal", signals.raise_signal),
    ("os", "kill", signals.kill),
    ("time", "sleep", signals.sleep),
    ("subprocess", "Popen.send_signal", signals.send_signal),
    ("subprocess", "Popen.__init__", groups.start_program),
    ("select", "select", _select),
    ("psutil", "Process.send_signal", signals.send_signal),
    ("psutil", "Process.nice", scheduling.psutil_nice),
)


@functools.cache
def provide() -> None:
    sys.meta_path.append(_ModuleFinder())
    for name, values in NEW_MODULES.items():  # Under these names a worker finds them when it unpickles.
        module = sys.modules[f"{__name__}.{name}"] = ModuleType(f"{__name__}.{name}")
        vars(module).update(values)
    for name, values in NEW_NAMES.items():
        _add_names(importlib.import_module(name), values)
    for name, target, change in _CHANGES:
        when_imported(
            name, functools.partial(replace, target=target, change=change, aliased="." not in target)
        )
    pathlib.PosixPath.__new__ = staticmethod(_posix_path(pathlib.PosixPath.__new__))  # type: ignore[method-assign]
    type.__setattr__(sys.modules["signal"].Signals, "_missing_", classmethod(signals.find_member))
    os.environ.setdefault("PYTHONUTF8", "1")  # For the Python programs that this one starts.
    groups.begin()
    scheduling.inherit_niceness()
    default_to_utf8()
    for stream in () if os.environ.get("PYTHONIOENCODING") else (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors=stream.errors)


def _add_names(module: ModuleType, values: dict[str, object]) -> None:
    stock, home = vars(module).get("__getattr__"), module.__name__

    def __getattr__(name: str) -> object:
        if name in values and is_called_by_own_code():
            return values[name]
        if stock:
            return stock(name)
        raise AttributeError(f"module {home!r} has no attribute {name!r}")

    vars(module)["__getattr__"] = __getattr__


class _ModuleFinder:
    """Gives a module a longer name than was asked for, so that `sys.modules` shows it to no library."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        is_offered = name in NEW_MODULES and is_called_by_own_code("importlib")
        return ModuleSpec(f"{__name__}.{name}", self) if is_offered else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return sys.modules[spec.name]

    def exec_module(self, module: ModuleType) -> None:
        """It is complete already."""
