"""Apply the table to a backend."""

from __future__ import annotations

import functools
import importlib
import threading
from types import FunctionType

from ... import _log
from ..._on_import import when_imported
from ..._redirect import can_redirect, redirect
from . import TABLE, Group, Patch
from .backend import Backend, get_backend

__all__ = ["attach"]

_lock = threading.RLock()


def attach(name: str) -> Backend:
    """Protect "multiprocessing" or "multiprocess". Safe to repeat."""
    backend = get_backend(name)
    with _lock:
        if not backend.attached:
            backend.attached = True
            if _apply(backend, TABLE[0]):
                for group in TABLE[1:]:
                    if group.when:
                        action = functools.partial(_apply, backend, group)
                        when_imported(backend.full_name(group.module), action)
    return backend


def _apply(backend: Backend, group: Group, module: object = None) -> bool:
    if name := backend.missing(*(each for patch in group.patches for each in (patch.target, *patch.needs))):
        _log.warn(
            f"winsafe_mp does not know this version of {backend.name} (it has no {name}), "
            f"so it leaves {group.protects} unprotected. Upgrade winsafe_mp.",
            RuntimeWarning,
        )
        return False
    for patch in group.patches:
        _replace(backend, patch)
    return True


def _replace(backend: Backend, patch: Patch) -> None:
    file, function = patch.replacement.split(".")
    change = functools.partial(getattr(importlib.import_module(f"{__package__}.{file}"), function), backend)
    path, _, name = patch.target.rpartition(".")
    owner = backend.find(path)
    stock = vars(owner).get(name) or getattr(owner, name)
    if patch.aliased and can_redirect(stock):
        redirect(stock, change)
        return
    kind = type(stock) if isinstance(stock, (staticmethod, classmethod)) else None
    stock = stock.__func__ if kind else stock
    ours = change(stock)
    if isinstance(ours, FunctionType) and isinstance(stock, FunctionType):
        functools.update_wrapper(ours, stock)
    setattr(owner, name, kind(ours) if kind else ours)
