"""Pickle a message: as multiprocessing does, else with copies of what has no name, else say why not."""

from __future__ import annotations

import io
import os
import pickle
import sys
from collections.abc import Callable, Iterable
from multiprocessing.reduction import ForkingPickler
from typing import Any

from .._base.backend import Backend, get_backend

Names = Iterable[tuple[str, object]]

# How pickle refuses a lambda, a local class, and the things that only those hold, such as a module.
REFUSALS = (pickle.PicklingError, AttributeError, TypeError)


def dumps(value: object, names: Names | None = None, lacks: Callable[[Any], bool] | None = None) -> bytes:
    """Return the pickle of `value`, which `pickle.loads` reads.

    Args:
        names: The parts of `value` as the user knows them. An error gives the path from one to the cause.
        lacks: Tells which of the script's functions and classes the receiver does not have.
    """
    file = io.BytesIO()
    pickler = ForkingPickler(file)
    try:
        pickler.dump(value)
    except Exception as error:
        if not may_go_by_value(error, pickler, names or [("", value)]):
            raise
    else:
        if lacks is None or b"__main__" not in file.getvalue() or not any(map(lacks, pickled_by(pickler))):
            return file.getvalue()
    return bytes(by_value(pickler, value, None, names, lacks))


def may_go_by_value(error: Exception, pickler: Any, names: Names) -> bool:
    """After plain pickle's `error`: may pickling by value help? If not, add the cause to `error`."""
    if sys.is_finalizing():  # Nothing can be imported during finalization.
        return False
    if not isinstance(error, REFUSALS):
        take_back(pickler)
        name_faults(error, names, at_start=False)
    return isinstance(error, REFUSALS)


def by_value(
    pickler: Any,
    value: object,
    protocol: int | None,
    names: Names | None = None,
    lacks: Callable[[Any], bool] | None = None,
) -> memoryview:
    """Pickle `value` with copies of its functions and classes, after `pickler` has tried by name."""
    take_back(pickler)

    from .by_value import ValuePickler

    file = io.BytesIO()
    pickler = ValuePickler(file, protocol, pickler.dispatch_table, lacks)
    try:
        pickler.dump(value)
    except Exception as error:
        take_back(pickler)
        name_faults(error, names or [("", value)], at_start=False)
        raise
    return file.getbuffer()


def name_faults(error: Exception, names: Names, *, at_start: bool, backend: Backend | None = None) -> None:
    """Add to a pickling error the path from one of `names` to the object at fault."""
    if not sys.is_finalizing():  # Nothing can be imported during finalization.
        from .explain import add_faults_to

        backend = backend or get_backend("multiprocessing")
        pickler = "dill" if backend.uses_dill else "winsafe_mp"
        add_faults_to(error, names, pickler, at_start=at_start, carried=backend.reducers())


def pickled_by(pickler: Any) -> list[Any]:
    return [each for _, each in pickler.memo.copy().values()]


def take_back(pickler: Any) -> None:
    """Close the descriptors that were duplicated for an unsent pickle, or a pipe would never give EOF."""
    for each in pickled_by(pickler):
        kind = type(each)
        if kind.__module__ in ("multiprocessing.resource_sharer", "multiprocess.resource_sharer"):
            duplicate = each.detach()
            os.close(duplicate) if kind.__name__ == "DupFd" else duplicate.close()
        elif sys.platform == "win32" and kind.__name__ == "DupHandle" and each._pid == os.getpid():
            import _winapi

            _winapi.CloseHandle(each.detach())
