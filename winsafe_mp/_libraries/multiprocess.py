"""`multiprocess` is a copy of `multiprocessing` that pickles with dill, so it takes the same patches."""

from __future__ import annotations

from types import ModuleType

from .. import _processes

__all__ = ["attach"]


def attach(module: ModuleType) -> None:
    _processes.attach("multiprocess")
