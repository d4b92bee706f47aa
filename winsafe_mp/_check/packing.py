"""Pickle a factory or a result with the pickler that is being checked."""

from __future__ import annotations

import importlib
import io
import pickle
from collections.abc import Iterable
from types import CodeType
from typing import Any

from .._base.backend import Backend, get_backend
from .._base.settings import settings
from .._pickling.locate import Findings, locate
from .._pickling.messages import dumps
from .._pickling.objects import ATOMS, is_shared

PICKLERS = ("cloudpickle", "pickle", "dill")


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
    """With `shared` this is a factory, and without it a reply.

    A factory's queues and locks can be pickled only while a process starts. They go into `shared`, which
    must reach the worker as an argument, for `unpack`.
    """
    copies_functions = pickler in ("cloudpickle", "winsafe_mp")
    if copies_functions and shared is None:
        return dumps(value)
    base: Any = _backend(pickler).reduction.ForkingPickler
    if copies_functions:
        from cloudpickle import CloudPickler

        from .._pickling.recipes import RECIPES

        # Its own recipe for code drops the file name, and the worker's traceback would show no source.
        table = {**CloudPickler.dispatch_table, CodeType: RECIPES[CodeType]}
        base = type("Pickler", (CloudPickler,), {"dispatch_table": table})

    class Careful(base):  # type: ignore[misc]
        def persistent_id(self, each: Any) -> int | None:
            # This sees every object, even one that `locate` could not reach.
            name = getattr(each, "name", None) if issubclass(type(each), io.IOBase) else None
            if name not in (None, "<stdout>", "<stderr>") and (each.closed or each.writable()):
                raise pickle.PicklingError(f"{name} is an open file, which loading could wipe")
            if shared is None or type(each) in ATOMS or not is_shared(each):
                return None
            if not any(each is other for other in shared):
                shared.append(each)
            return next(index for index, other in enumerate(shared) if other is each)

    file = io.BytesIO()
    Careful(file).dump(value)
    return file.getvalue()


def unpack(data: bytes, pickler: str, shared: list[object]) -> Any:
    base: Any = importlib.import_module("dill" if pickler == "dill" else "pickle").Unpickler
    find_shared = {"persistent_load": staticmethod(shared.__getitem__)}
    return type("Unpickler", (base,), find_shared)(io.BytesIO(data)).load()


def _backend(pickler: str) -> Backend:
    return get_backend("multiprocess" if pickler == "dill" else "multiprocessing")
