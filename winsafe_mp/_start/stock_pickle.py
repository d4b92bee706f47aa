"""Pickle a process as the stock start does, and note which functions and classes that names."""

from __future__ import annotations

import io
import pickle
from collections.abc import Callable, Mapping
from typing import Any

from .._base.backend import Backend
from .._pickling import instances, objects, views
from .._pickling.definitions import is_definition
from .._pickling.hooked import hooked_pickler
from .._pickling.messages import take_back
from .._pickling.substitutes import Call


class StockPickle:
    """Pickles `value` as the stock start does, except objects that this would break or stop sharing.

    Attributes:
        definitions: The functions and classes that it names.
    """

    def __init__(
        self, backend: Backend, value: object, recipes: Mapping[int, Callable[[], Any]] = {}
    ) -> None:
        """`recipes` maps the id of an object to a function that returns a `__reduce__` value for it."""
        stock = self._stock = backend.reduction.ForkingPickler
        # The hook must not refer to `self` or to the pickler: that cycle would keep pickled pipe ends open.
        definitions, storages = self.definitions, self._storages = list[Any](), list[object]()
        reducers, forwarding = stock._copyreg_dispatch_table | stock._extra_reducers, dict[int, bool]()

        def hook(each: Any) -> Any:
            if id(each) in recipes:
                return recipes[id(each)]()
            if is_definition(each):
                definitions.append(each)
            elif views.is_storage(each) and not each.is_shared():
                storages.append(each)
                return _storage_at, (len(storages) - 1,)
            if id(kind := type(each)) not in forwarding:
                forwarding[id(kind)] = _forwards_attributes(kind) and kind not in reducers
            return instances.copy_of_memory(each) if forwarding[id(kind)] else views.reduce_shared_view(each)

        self._descriptors = getattr(backend.context.get_spawning_popen(), "_fds", [])
        self._count, self._file = len(self._descriptors), io.BytesIO()
        self._pickler = hooked_pickler(stock, self._file, hook)
        try:
            self._pickler.dump(value)
        except Exception:
            self.take_back()
            raise

    def finish(self) -> bytes:
        """Return the pickle. Tensors move to shared memory only here, as a fork-like start must not."""
        data = self._file.getvalue()
        if self._storages:
            self._stock(file := io.BytesIO()).dump(Call(_load_with, self._storages, data))
            data = file.getvalue()
        return data

    def take_back(self) -> None:
        """Undo the duplicates of pipes and the like, for a pickle that is not sent."""
        take_back(self._pickler)
        del self._descriptors[self._count :]


def _forwards_attributes(kind: type) -> bool:
    """Has `kind` a `__getattr__` that may recurse when unpickling asks for `__setstate__`?"""
    names = {name for each in kind.__mro__ if objects.is_written_in_python(each) for name in vars(each)}
    return "__getattr__" in names and "__new__" not in names and instances.custom_pickling(kind) == []


_storages: list[object] = []  # In a worker, while it unpickles its process.


def _load_with(storages: list[object], data: bytes) -> object:
    _storages[:] = storages
    try:
        return pickle.loads(data)
    finally:
        _storages.clear()


def _storage_at(index: int) -> object:
    return _storages[index]
