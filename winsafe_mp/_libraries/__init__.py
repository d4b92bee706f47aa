"""The table of everything that `install()` changes in other libraries.

A row is applied as soon as its module has been imported. Until then neither that library nor the
row's module in this package is loaded.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import ModuleType

from .._on_import import when_imported
from .._settings import settings
from ._rows import Row, apply_rows

__all__ = ["TABLE", "protect"]


def _windows() -> bool:
    return sys.platform == "win32"


def _fast_envs() -> bool:
    return settings.fast_envs


def _rescue() -> bool:
    return settings.rescue is not None


TABLE = (
    # Processes
    Row("multiprocess", "", "multiprocess.attach"),
    # Long runs
    Row("stable_baselines3.common.base_class", "BaseAlgorithm", "rescue.watch_learn", when=_rescue),
    # Files
    # Vector envs
)


def protect() -> None:
    """Apply the rows of the libraries that are loaded, and the others when theirs are. Safe to repeat."""
    for name in sorted({row.module for row in TABLE}):
        when_imported(name, _listener(name))


@functools.cache
def _listener(name: str) -> Callable[[ModuleType], None]:
    return functools.partial(apply_rows, TABLE, name)
