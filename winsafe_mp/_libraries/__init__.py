"""The table of everything that `install()` changes in other libraries.

A row is applied as soon as its module has been imported. Until then neither that library nor the
row's module in this package is loaded.
"""

from __future__ import annotations

import sys

from .._settings import settings
from ._hook import watch_imports
from ._rows import Row, apply_rows

__all__ = ["TABLE", "protect"]


def _windows() -> bool:
    return sys.platform == "win32"


def _fast_envs() -> bool:
    return settings.fast_envs


TABLE = (
    # Processes
    Row("multiprocess", "", "multiprocess.attach"),
    # Files
    # Vector envs
)


def protect() -> None:
    """Apply the rows of the libraries that are loaded, and the others when theirs are. Safe to repeat."""
    watch_imports({row.module for row in TABLE}, lambda name, module: apply_rows(TABLE, name, module))
