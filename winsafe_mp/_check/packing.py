"""Pickle a value with the pickler under test."""

from __future__ import annotations

import io
import pickle
from collections.abc import Iterable
from typing import Any

from .._pickling.ladder import dumps
from .._pickling.locate import Findings, locate
from .._pickling.parts import is_shared
from .._processes import get_backend
from .._settings import settings
from .publish import set_aside

__all__ = ["PICKLERS", "examine", "pack"]

PICKLERS = ("cloudpickle", "pickle", "dill")


def examine(named: Iterable[tuple[str, object]], pickler: str, *, at_start: bool) -> tuple[Findings, str]:
    """Return what is wrong with the `named` values, and the pickler that will carry them.

    Where plain pickle refuses a lambda or a local class, `install()` sends a copy, as cloudpickle does.
    """
    named = list(named)
    backend = get_backend("multiprocess" if pickler == "dill" else "multiprocessing")
    carried = backend.reducers() if pickler == "pickle" or not at_start else ()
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
    """With `shared` this is a factory, whose queues and locks go into that list. Without, it is a reply."""
    if pickler in ("cloudpickle", "winsafe_mp"):
        from .picklers import dumps_by_value

        return dumps(value) if shared is None else dumps_by_value(value, shared)
    base: Any = get_backend(
        "multiprocess" if pickler == "dill" else "multiprocessing"
    ).reduction.ForkingPickler

    class Careful(base):  # type: ignore[misc]
        def reducer_override(self, each: Any) -> Any:
            # This sees every object, even one that `locate` could not reach.
            name = getattr(each, "name", None) if isinstance(each, io.IOBase) else None
            if name not in (None, "<stdout>", "<stderr>") and (each.closed or each.writable()):
                raise pickle.PicklingError(f"{name} is an open file, which loading could wipe")
            return set_aside(each, shared) if shared is not None and is_shared(each) else NotImplemented

    file = io.BytesIO()
    Careful(file).dump(value)
    return file.getvalue()
