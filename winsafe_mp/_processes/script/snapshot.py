"""In the parent: pickle the script's globals as they are now, one by one, as far as code names them."""

from __future__ import annotations

import copyreg
import enum
import io
import re
import sys
import types
from collections.abc import Collection, Iterable
from typing import Any

from ... import _log
from ..._pickling import rebuild
from ..._pickling.by_value import ValuePickler, unusable
from ..._pickling.locate import locate
from ..._pickling.names import (
    MAIN,
    global_names,
    has_name,
    is_definition,
    is_scripts_definition,
    mentioned_names,
)
from ..._pickling.parts import ATOMS
from ..._pickling.recipes import RECIPES, Recipe, class_attributes
from ..._pickling.stand_in import StandIn, reason_of
from ..patches.backend import Backend, loaded_backends
from . import inherited, restore
from .restore import EVERYTHING, Failure, Key, Unit
from .source import look_up

__all__ = ["Snapshot"]

_LARGE = 50_000_000  # A copy of this many bytes earns a warning.
_SMALL = 1_000_000  # A global that probably only the parent uses goes along if it is no larger.
_NOT_TRACKED = (*ATOMS, tuple, types.CodeType, types.BuiltinFunctionType, types.ModuleType)
_MODULE_ATTRIBUTES = {*vars(types.ModuleType("")), "__builtins__", "__getattr__", "__file__", "__cached__"}
_warned: set[Key] = set()


class _LeftOut(Exception):
    """No worker seems to need this, and sending it would have a price."""


class _SmallFile(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > _SMALL:
            raise _LeftOut("large")
        return super().write(data)


class Snapshot:
    """The pickles for one start.

    Args:
        backend: The package that starts the worker, if that is settled.
        imported: The globals that the worker gets by importing the script, and that no guard changes.
            None if it does not import the script.
    """

    def __init__(self, backend: Backend | None, imported: Collection[str] | None) -> None:
        self.backend, self.imports, self.imported = backend, imported is not None, imported or ()
        self.scope = _own_globals()
        self.units: list[Unit] = []
        self.slots: dict[Key, int | Failure] = {}
        self.shared: list[object] = []
        self.places: dict[int, tuple[int, int]] = {}  # By an object's id: its unit, and its number there.
        self.definitions = {
            id(value): name for name, value in reversed(self.scope.items()) if is_scripts_definition(value)
        }
        self.reducers = {kind: each for one in loaded_backends() for kind, each in one.reducers().items()}
        self.thrifty = False  # Whether what is added now is unlikely to be used.
        self.asks_for_import = False  # Whether something in it is best made by the script itself.
        self.has_lost = False  # Whether a global that a worker is likely to use could not be added.
        self.trusts_import = False  # Whether the imported version of any global will do, if it must.
        self._kept: list[object] = []  # Or ids would be used again.
        self._unsent: list[Key] = []
        self._used: set[int] = set()

    def add_value(self, value: object, *, shares_tensors: bool = False) -> int:
        """Add something that has no name, such as the process. Return its unit."""
        return self._keep(_UnitPickler(self, value, shares_tensors=shares_tensors, is_demanded=True))

    def copy_of(self, value: object) -> Unit:
        """Return a unit that has only functions, classes and shared objects in common with the others."""
        return _UnitPickler(self, value, is_private=True, is_demanded=True).run()

    def add_globals(self, keys: Iterable[Key] = ()) -> None:
        """Add `keys`, and every global that the code in the snapshot names."""
        self._unsent += keys
        for key in self._unsent:  # It grows meanwhile.
            self.add_global(key)
        self._unsent.clear()

    def note(self, keys: Iterable[Key], shared: Iterable[int]) -> None:
        """Record what a finished unit leads to."""
        self._unsent += keys
        self._used.update(shared)

    def shared_objects(self) -> list[object]:
        """Return the queues, locks and the like. They must be pickled while a worker starts, all at once."""
        return [each if index in self._used else None for index, each in enumerate(self.shared)]

    def add_global(self, key: Key) -> None:
        if key in self.slots or key[0] not in self.scope:
            return
        if key[1:]:
            self.add_global(key[:1])
        value = look_up(key) if key[1:] else self.scope[key[0]]
        self.slots[key] = Failure("")  # Until it is done, which ends any cycle.
        try:
            self.slots[key] = number = self._keep(_UnitPickler(self, value))
        except Exception as error:
            self.slots[key] = self._failure(key, value, error)
            self.has_lost |= not self.thrifty
            return
        if (size := len(self.units[number].data)) > _LARGE and key not in _warned:
            _warned.add(key)
            _log.warn(
                f"Each worker gets a copy of the global {'.'.join(key)!r} ({size / 1e6:.0f} MB), because the "
                "script's code names it. To keep one copy, put it in shared memory or in a numpy.memmap.",
                RuntimeWarning,
            )

    def _keep(self, pickler: _UnitPickler) -> int:
        self.units.append(pickler.run())
        number, memo = len(self.units) - 1, pickler.memo.copy()
        self._kept.append(memo)
        shared = set(map(id, self.shared))
        for identity, (place, each) in memo.items():
            if type(each) not in _NOT_TRACKED and identity not in shared and not _is_everywhere(each):
                self.places.setdefault(identity, (number, place))
        return number

    def _failure(self, key: Key, value: object, error: Exception) -> Failure:
        name, is_imported = ".".join(key), key[0] in self.imported
        if type(value) is StandIn:
            return Failure(reason_of(value))
        if isinstance(error, _LeftOut):
            return Failure(
                f"A worker used the global {name!r}, which was not sent: it is {error}, and no code that "
                "workers seemed to run names it. Pass it to the worker as an argument.",
                "any" if is_imported else "",
            )
        faults = locate([(name, value)], "winsafe_mp", at_start=True, carried=self.reducers).or_else(error)
        # The worker's own lock or open file will do, but not its own version of something that holds one.
        will_do = type(value).__name__ if faults[0].path == name else ""
        will_do = "any" if self.trusts_import or is_scripts_definition(value) else will_do
        return Failure(unusable(name, faults), will_do if is_imported else "")

    def lost(self, name: str) -> bool:
        """Is this a global that code names, and that the worker will not have?"""
        slot = self.slots.get((name,))
        return isinstance(slot, Failure) and not slot.will_do

    def ordered_slots(self) -> dict[Key, int | Failure]:
        order = {name: place for place, name in enumerate(self.scope)}
        return dict(sorted(self.slots.items(), key=lambda item: (order[item[0][0]], len(item[0]))))


class _UnitPickler(ValuePickler):
    def __init__(
        self,
        snapshot: Snapshot,
        value: object,
        *,
        is_private: bool = False,
        is_demanded: bool = False,
        shares_tensors: bool = False,
    ) -> None:
        self._file = _SmallFile() if snapshot.thrifty else io.BytesIO()
        super().__init__(self._file, 5, copyreg.dispatch_table | snapshot.reducers, is_scripts_definition)
        self._snapshot, self._value = snapshot, value
        self._is_private, self._is_demanded, self._shares_tensors = is_private, is_demanded, shares_tensors
        self._needs: set[int] = set()
        self._keys: list[Key] = []
        self._shared: list[int] = []

    def run(self) -> Unit:
        snapshot = self._snapshot
        with inherited.as_if_starting():
            self.dump(self._value)
        snapshot.note(self._keys, self._shared)
        needs, keys = tuple(sorted(self._needs)), tuple(dict.fromkeys(self._keys))
        return Unit(self._file.getvalue(), needs, keys, is_scripts_definition(self._value))

    def persistent_id(self, value: object) -> tuple[int, int] | None:
        snapshot, identity = self._snapshot, id(value)
        if identity in snapshot.definitions:
            self._keys.append((snapshot.definitions[identity],))
            snapshot.add_global(self._keys[-1])
        place = snapshot.places.get(identity)
        if place is None or (self._is_private and not is_definition(value)):
            return None
        self._needs.add(place[0])
        return place

    def reducer_override(self, value: Any) -> Any:
        snapshot = self._snapshot
        if inherited.must_be_set_aside(value, self._shares_tensors):
            return self._set_aside(value)
        if snapshot.backend and value is not self._value and (stand_in := inherited.stand_in(value)):
            return stand_in
        if not snapshot.thrifty and _pickles_by_name(value):
            snapshot.asks_for_import = True
        if snapshot.thrifty and inherited.size_of(value) > _SMALL:
            raise _LeftOut("large")
        if type(value) is io.TextIOWrapper and (self._is_demanded or snapshot.backend is None):
            return inherited.copy_of_file(value) or super().reducer_override(value)
        return inherited.recipe(value, snapshot.places) or super().reducer_override(value)

    def _set_aside(self, value: object) -> Recipe:
        snapshot = self._snapshot
        index = next((index for index, each in enumerate(snapshot.shared) if each is value), None)
        if index is None:
            if snapshot.thrifty:  # One more holder of a pipe can keep others from seeing its end.
                raise _LeftOut("shared between processes")
            if not self._is_demanded:
                inherited.check(value, snapshot.backend)
            index = len(snapshot.shared)
            snapshot.shared.append(value)
        self._shared.append(index)
        return restore.shared_at, (index,)

    def _by_name(self, value: Any) -> bool:
        slot = self._snapshot.slots.get((self._snapshot.definitions.get(id(value), ""),))
        is_left_to_import = isinstance(slot, Failure) and slot.will_do == "any"
        return has_name(value) if is_left_to_import else super()._by_name(value)

    def _class(self, kind: Any) -> Any:
        path = kind.__qualname__.split(".")
        if is_scripts_definition(kind) and path[0] in self._snapshot.imported and has_name(kind):
            # Other modules may hold the class that the import makes, so that one is kept.
            own = self.class_attributes(kind).items()
            methods = {
                name: value
                for name, value in own
                if hasattr(type(value), "__get__") or is_scripts_definition(value)
            }
            return rebuild.find, ("__main__", *path), methods, None, None, restore.update_class
        return super()._class(kind)

    def class_attributes(self, kind: type) -> dict[str, object]:
        """Its data goes apart from a top-level class, so that one attribute cannot keep the class back."""
        attributes, name = class_attributes(kind), self._snapshot.definitions.get(id(kind))
        annotations: Any = attributes.get("__annotations__", {})
        texts = " ".join(each for each in annotations.values() if type(each) is str)
        self._keys += ((each,) for each in re.findall(r"\w+", texts))  # For `typing.get_type_hints`.
        if name is None or isinstance(kind, enum.EnumMeta):
            return attributes
        is_imported = name in self._snapshot.imported
        apart = [
            key
            for key, value in attributes.items()
            if not (key.startswith("_") and key.endswith("_"))
            and not hasattr(type(value), "__get__")
            and (is_imported or type(value) not in ATOMS)
        ]
        self._keys += ((name, key) for key in apart)
        return {key: value for key, value in attributes.items() if key not in apart}

    def script_globals(self, function: types.FunctionType) -> tuple[object, dict[str, object]]:
        if function.__globals__ is not rebuild.script_globals():  # As after `%run`, or under a profiler.
            return self._home_like(function.__globals__), self._named_values(function)
        names = global_names(function.__code__)
        if {"globals", "eval", "exec"} & {*names} or "__subclasses__" in mentioned_names(function.__code__):
            self._keys.append(EVERYTHING)
        self._keys += ((name,) for name in names)
        return "__main__", {}

    def why_it_stays(self, name: str, value: object) -> str | None:
        faults = locate([(name, value)], "winsafe_mp", at_start=True, carried=self._snapshot.reducers).faults
        return unusable(name, faults) if faults else None


def _pickles_by_name(value: Any) -> bool:
    """Has a decorator made this of a script's function, such that pickle only gives its name?"""
    if (
        not callable(value)
        or isinstance(value, (type, types.FunctionType, StandIn))
        or type(value) in RECIPES
    ):
        return False
    is_scripts = getattr(value, "__dict__", {}).get("__module__") in MAIN
    return is_scripts and isinstance(value.__reduce_ex__(5), str)


def _is_everywhere(value: Any) -> bool:
    """Would two units get the same object anyway? Then neither must wait for the other."""
    if is_definition(value):
        return has_name(value) and not is_scripts_definition(value)
    return type(value).__module__ == "numpy.dtypes" or type(value).__name__ == "ufunc"


def _own_globals() -> dict[str, object]:
    scope = dict(rebuild.script_globals())
    shell = (
        sys.modules["IPython"].get_ipython() if "get_ipython" in scope and "IPython" in sys.modules else None
    )
    hidden = getattr(shell, "user_ns_hidden", {})  # What a notebook adds, such as an `open` of its own.
    return {
        name: value
        for name, value in scope.items()
        if name not in _MODULE_ATTRIBUTES and not (name in hidden and hidden[name] is value)
    }
