"""The functions that `pickler` has a worker call, to rebuild objects that plain pickle refuses or changes."""

from __future__ import annotations

import contextvars
import functools
import io
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .._base import log
from .._pickling import instances, objects, rebuild
from .._pickling.substitutes import StandIn
from .unsent import Unsent


def library_object(module: str, name: str, kind: str) -> object:
    """Return the object `module.name`. Raise if it is missing here, or its type's name is not `kind`."""
    found = rebuild.find(module, *name.split("."))
    if kind and type(found).__qualname__ != kind:
        raise LookupError(f"{module}.{name} is no {kind} here")
    return found


def library_container(module: str, path: tuple[str, ...], kind: type) -> object:
    """Return a library's dict, list or set. Create it if missing: the program may have added it."""
    owner = rebuild.find(module, *path[:-1])
    if type(vars(owner).get(path[-1])) is not kind:
        setattr(owner, path[-1], kind())
    return vars(owner)[path[-1]]


def refill(container: Any, content: Any) -> None:
    container.clear()
    container.extend(content) if type(container) is list else container.update(content)


def cached(parameters: dict[str, Any]) -> object:
    """Return a `functools.lru_cache` whose function is yet to be given."""
    call = functools.partial(int)
    wrapper = functools.lru_cache(**parameters)(call)
    vars(wrapper)["winsafe_mp: function"] = call
    return wrapper


def fill_cached(wrapper: Any, state: tuple[dict[str, Any], list[tuple[Any, Any, Any]]]) -> None:
    """Refill an `lru_cache` in the only way there is: call it while it returns the parent's results."""
    (attributes, entries), call = state, vars(wrapper).pop("winsafe_mp: function")
    for arguments, keywords, result in entries:
        call.__setstate__((lambda result, /, *args, **kwargs: result, (result,), None, None))
        wrapper(*arguments, **keywords)
    call.__setstate__((attributes["__wrapped__"], (), None, None))
    vars(wrapper).update(attributes)


def fill_tensor(tensor: Any, state: tuple[Any, dict[str, Any]]) -> None:
    tensor.grad, attributes = state
    vars(tensor).update(attributes)


def thread_local(attributes: dict[str, object]) -> object:
    local = threading.local()
    vars(local).update(attributes)
    return local


def context_variable(values: list[object], name: str, *default: object) -> object:
    variable = contextvars.ContextVar(name, default=default[0]) if default else contextvars.ContextVar(name)
    for value in values:
        variable.set(value)
    return variable


def reader(path: str, name: object, position: int) -> io.FileIO:
    file = io.FileIO(path)
    file.name = name
    file.seek(position)
    return file


def over_file(kind: Callable[..., Any], inner: Any, arguments: tuple[Any, ...], position: int | None) -> Any:
    """Return a buffered or a text file on top of `inner`."""
    file = kind(inner, *arguments)
    if position is not None:
        file.seek(position)
    return file


def closed_file() -> object:
    (file := io.StringIO()).close()
    return file


def csv_writer(write: Any, options: dict[str, Any]) -> object:
    import csv

    file: Any = type("File", (), {"write": staticmethod(write)})()
    return csv.writer(file, **options)


def database(path: str, isolation_level: Any, row_factory: Any) -> object:
    import sqlite3

    connection = sqlite3.connect(path, isolation_level=isolation_level)
    connection.row_factory = row_factory
    return connection


def new_module(name: str) -> ModuleType:
    return ModuleType(name)


def fill_module(module: ModuleType, values: dict[str, object]) -> None:
    vars(module).update(values)


def attempt(make: Callable[..., object], kind: str, *arguments: object) -> object:
    """Return `make(*arguments)`, or if that fails, a `StandIn`, which raises the reason when it is used."""
    try:
        return make(*arguments)
    except Exception as error:
        return StandIn(Unsent(f"is a {kind}, which the worker could not unpickle ({error!r}).", ""))


def attempt_state(value: Any, parts: tuple[Any, ...]) -> None:
    """Apply a `__reduce__` tuple's state and items as `pickle` does, and add the attributes it omits."""
    state, elements, pairs, set_state, omitted = parts
    if type(value) is StandIn:
        return
    try:
        if elements:
            value.extend(elements) if hasattr(type(value), "extend") else [*map(value.append, elements)]
        for key, each in pairs or ():
            value[key] = each
        if state is not None:
            (set_state or getattr(type(value), "__setstate__", None) or instances.set_plain_state)(
                value, state
            )
        if omitted:
            objects.attributes_of(value).update(omitted)
    except Exception as error:
        if isinstance(value, type):  # Its uses would fail in ways that tell nothing.
            raise
        objects.attributes_of(value).clear()  # Better that any use fails than runs on half a state.
        log.tell_parent(
            f"a {type(value).__qualname__} is empty in the workers: unpickling it raised {error!r}"
        )
