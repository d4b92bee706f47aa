"""All that this package changes in code that is not its own: `table` lists it, and `engine` applies it.

Stock: as the standard library or another library has it.
A row: one `Patch` in `table`.
A need: a private name of the patched module that a change relies on.
Most functions here take the stock object, and return what replaces it.
"""

from __future__ import annotations

import functools
from importlib import import_module

from .._base.backend import Backend, get_backend
from .._base.settings import settings
from . import engine, table


def protect(*backends: str) -> None:
    """Patch "multiprocessing" or "multiprocess", and after `install()` all else too. Safe to repeat."""
    settings.protect = protect
    names = dict.fromkeys([*backends, *["multiprocessing"] * settings.installed])
    for name in names:
        import_module(name)  # Outside the lock, which another thread's import of it may need.
    with engine.lock:  # Another thread must not go on while only some of the patches are there.
        for name in names:
            _protect_processes(get_backend(name))
        if settings.installed:
            engine.apply(table.OTHERS)


@functools.cache
def _protect_processes(backend: Backend) -> None:
    rows = [row._replace(module=row.module.format(backend.name), given=(backend,)) for row in table.PROCESSES]
    engine.apply(row for row in rows if row.protects == "processes")
    if engine.is_applied("processes", backend):  # The other rows build on the "processes" rows.
        engine.apply(row for row in rows if not (backend.uses_dill and row.module.startswith("concurrent")))


def protect_multiprocess(module: object) -> None:
    protect("multiprocess")
