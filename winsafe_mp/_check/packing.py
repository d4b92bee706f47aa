"""Pickle a factory or a result with the pickler that is being checked."""

from __future__ import annotations

import importlib
import io
import marshal
import pickle
from collections.abc import Iterable
from types import CodeType
from typing import Any

from .._base.backend import Backend, get_backend
from .._base.settings import settings
from .._pickling.hooked import hooked_pickler
from .._pickling.locate import Findings, locate
from .._pickling.messages import dumps
from .._pickling.objects import is_shared

PICKLERS = ("cloudpickle", "pickle", "dill")

_shared: list[object] = []  # In the trial worker: the queues and locks that came among its arguments.


def examine(named: Iterable[tuple[str, object]], pickler: str, *, at_start: bool) -> tuple[Findings, str]:
    """Return what is wrong with the `named` values, and the pickler that will carry them.

    Where plain pickle refuses a lambda or a local class, `install()` sends a copy, as cloudpickle does.
    """
    named = list(named)
    carried = _backend(pickler).reducers() if pickler == "pickle" or not at_start else ()
    findings = locate(named, pickler, at_start=at_start, carried=carried)
    if findings.faults and pickler == "pickle":
        copied = locate(named, "winsafe_mp", at_start=at_start, carried=carried)
        if settings.installed:
            return copied, "winsafe_mp"
        if not copied.faults:
            fix = (
                "Call winsafe_mp.install() first, which sends it. Or define it at the top level of a module."
            )
            findings.faults = [fault._replace(fix=fix) for fault in findings.faults]
    return findings, pickler


def pack(value: object, pickler: str, shared: list[object] | None = None) -> bytes:
    """Pickle a factory if `shared` is given, and otherwise a trial worker's reply.

    A factory's queues and locks can be pickled only while a process starts. They go into `shared`, which
    must reach the worker as an argument, for `unpack`.
    """
    copies_functions = pickler in ("cloudpickle", "winsafe_mp")
    if copies_functions and shared is None:
        return dumps(value)

    def hook(each: Any) -> Any:
        # This sees every object, even one that `locate` could not reach.
        name = getattr(each, "name", None) if issubclass(type(each), io.IOBase) else None
        if name not in (None, "<stdout>", "<stderr>") and (each.closed or each.writable()):
            raise pickle.PicklingError(f"{name} is an open file, which loading could wipe")
        if copies_functions and type(each) is CodeType:  # cloudpickle would drop the name of its file.
            return marshal.loads, (marshal.dumps(each),)
        if shared is None or not is_shared(each):
            return None
        shared.append(each)
        return _shared_at, (len(shared) - 1,)

    stock = _backend(pickler).reduction.ForkingPickler
    base = importlib.import_module("cloudpickle").CloudPickler if copies_functions else stock
    hooked_pickler(base, file := io.BytesIO(), hook).dump(value)
    return file.getvalue()


def unpack(data: bytes, pickler: str, shared: list[object]) -> Any:
    _shared[:] = shared
    return importlib.import_module("dill" if pickler == "dill" else "pickle").loads(data)


def _shared_at(index: int) -> object:
    return _shared[index]


def _backend(pickler: str) -> Backend:
    return get_backend("multiprocess" if pickler == "dill" else "multiprocessing")
