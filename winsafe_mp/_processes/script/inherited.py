"""Recipes for the objects that a fork passes on, and that plain pickling would copy wrongly or refuse."""

from __future__ import annotations

import contextlib
import copyreg
import socket
import sys
from collections.abc import Container, Iterator
from typing import Any

from ..._pickling import views
from ..._pickling.names import MAIN
from ..._pickling.parts import controls_processes, is_shared
from ..._pickling.stand_in import StandIn, reason_of
from ..patches.backend import Backend, loaded_backends
from ..sharing import backend_for, fork_only_locks

__all__ = ["as_if_starting", "check", "copy_of_file", "must_be_set_aside", "recipe", "size_of", "stand_in"]

# These can hold the script's own functions and classes, and pickling them hands nothing over.
_HOLDERS = {"BaseProxy", "Barrier", "SynchronizedBase", "_CData"}


def _is_storage(value: Any) -> bool:
    return type(value).__name__ == "UntypedStorage" and value.device.type == "cpu"


def _kinds(value: object) -> set[str]:
    return {each.__name__ for each in type(value).__mro__}


def must_be_set_aside(value: Any, shares_tensors: bool) -> bool:
    """Does pickling `value` hand a descriptor or a handle to the one process that is starting?"""
    kind = type(value)
    if kind is socket.socket:
        return value.fileno() != -1  # type: ignore[no-any-return]
    if _is_storage(value):
        return shares_tensors or value.is_shared()
    if not is_shared(value) or _kinds(value) & _HOLDERS:
        return False
    is_stock = kind.__module__ not in MAIN and "<locals>" not in kind.__qualname__
    return is_stock and not getattr(value, "closed", False)


def check(value: object, backend: Backend | None) -> None:
    """Raise if `value` would make the start fail."""
    if getattr(value, "_closed", False) or getattr(getattr(value, "_reader", None), "closed", False):
        raise ValueError("it is closed")
    if backend and fork_only_locks([value]):
        raise RuntimeError("it was made for a real fork, and this worker is spawned")
    if backend and is_shared(value) and backend_for([value]) != backend.name:
        raise RuntimeError(f"it was not made by {backend.name}, which starts this worker")


def size_of(value: Any) -> int:
    """Return the bytes of an array that would be copied."""
    numpy = sys.modules.get("numpy")
    is_array = numpy and issubclass(type(value), numpy.ndarray)
    return int(value.nbytes) if is_array and views.shared_owner(value) is None else 0


def recipe(value: Any, sent: Container[int]) -> Any:
    kind, numpy = type(value), sys.modules.get("numpy")
    if numpy and issubclass(kind, numpy.ndarray):
        return views.reduce_view(value, sent)
    if _is_storage(value):
        return views.reduce_storage(value)
    if kind is socket.socket:
        raise OSError("the socket is closed")
    if "_ConnectionBase" in _kinds(value) and value.closed:
        stock = next(each for each in kind.__mro__ if each.__module__.startswith("multiprocess"))
        return copyreg._reconstructor, (stock, object, None), {"_handle": None}  # type: ignore[attr-defined]
    if kind.__name__ == "CloudpickleWrapper":  # SB3's and Gymnasium's would make a second copy of the script.
        return copyreg._reconstructor, (kind, object, None), vars(value), None, None, _set_attributes  # type: ignore[attr-defined]
    if kind.__module__ in MAIN and _has_only_its_own_new(kind):  # As in a singleton. A fork would not run it.
        _, _, *rest = value.__reduce_ex__(5)
        return copyreg._reconstructor, (kind, object, None), *rest  # type: ignore[attr-defined]
    return None


def stand_in(value: Any) -> Any:
    """A trainer often keeps its workers in an attribute, and a fork inherits those without using them."""
    if type(value) is StandIn:
        return StandIn, (reason_of(value),)
    if not controls_processes(value):
        return None
    return StandIn, (
        f"A worker used its parent's {type(value).__name__}, which works only in the process that made it. "
        "Use it in the parent, and give the worker the result.",
    )


def _has_only_its_own_new(kind: type) -> bool:
    """Is this a plain class with a `__new__`, and no say in how it is pickled?"""
    names = {name for each in kind.__mro__[:-1] for name in vars(each)}
    is_plain = all(each.__module__ in MAIN for each in kind.__mro__[:-1])
    return (
        is_plain
        and "__new__" in names
        and not any(name.startswith(("__reduce", "__getnewargs")) for name in names)
    )


def copy_of_file(file: Any) -> Any:
    """Read a text file into memory, as the stock vector envs do. Not one that can be written to."""
    import cloudpickle

    return (
        not file.closed and not file.writable() and cloudpickle.CloudPickler.dispatch_table[type(file)](file)
    )


def _set_attributes(value: object, attributes: dict[str, object]) -> None:
    vars(value).update(attributes)


@contextlib.contextmanager
def as_if_starting() -> Iterator[None]:
    """Let shared values and keys be pickled before any start, as the vector envs need."""
    idle = [each.context for each in loaded_backends() if each.context.get_spawning_popen() is None]
    for context in idle:
        context.set_spawning_popen(object())
    try:
        yield
    finally:
        for context in idle:
            context.set_spawning_popen(None)
