"""In a worker: fill `__main__` from the parent's snapshot.

A global is unpickled when code that names it arrives, or when a message asks `__main__` for it. So a worker
pays only for what it uses, and no function runs without its globals.
"""

from __future__ import annotations

import builtins
import io
import pickle
import sys
import threading
import types
from collections.abc import Iterable
from typing import Any, NamedTuple

from ..._pickling import rebuild
from ..._pickling.stand_in import StandIn

__all__ = ["EVERYTHING", "Failure", "Image", "Key", "Unit", "current", "fill_main", "load", "start"]

Key = tuple[str, ...]  # A global's name, then those of attributes: ("Env", "bonus").
EVERYTHING: Key = ("*",)  # What code names if it calls `globals()` or `eval()`.


class Unit(NamedTuple):
    """One pickle. It refers to objects in earlier units, so what was one object stays one."""

    data: bytes
    needs: tuple[int, ...]  # Those earlier units.
    keys: tuple[Key, ...]  # The globals that its code names, and the attributes of its class.
    is_definition: bool


class Failure(NamedTuple):
    """Why a global was not sent."""

    reason: str
    will_do: str = ""  # The name of a type whose instance, made by importing the script, will do. Or "any".


class Image(NamedTuple):
    units: list[Unit]
    slots: dict[Key, int | Failure]  # In the order in which the script made them.
    at_start: list[Key]
    with_code: list[Key]  # Set-up that matters once any of the script's code is here.
    calls: list[Unit]  # Loaded at the start, for their effects.
    module: dict[str, object] | None  # What a new `__main__` begins with. None if the script is imported.
    like_fork: bool  # False if it only adds to a plain spawn.


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, place: tuple[int, int]) -> object:
        assert current is not None
        return current.memos[place[0]][place[1]]


class _Main:
    def __init__(self, image: Image, shared: list[object]) -> None:
        self.image, self.shared, self.starting = image, shared, True
        self.memos: dict[int, dict[int, object]] = {}
        self._values: dict[int, object] = {}
        self._errors: dict[int, Exception] = {}
        self._order = {key: place for place, key in enumerate(image.slots)}
        self._lock = threading.RLock()

    def look_up(self, name: str) -> object:
        """Serve as the `__getattr__` of `__main__`."""
        self.provide([(name,)])
        try:
            return vars(sys.modules["__main__"])[name]
        except KeyError:
            raise AttributeError(f"module '__main__' has no attribute {name!r}") from None

    def provide(self, keys: Iterable[Key], needs: Iterable[int] = ()) -> None:
        """Bind `keys`, and all that they and the units `needs` lead to."""
        units, slots = self.image.units, self.image.slots
        with self._lock:
            wanted: set[Key] = set()
            seen: set[int] = set()
            pending: list[Key | int] = [*keys, *needs]
            while pending:
                each = pending.pop()
                if isinstance(each, int):
                    if each not in seen:
                        seen.add(each)
                        pending += (*units[each].needs, *units[each].keys)
                        pending += self.image.with_code if units[each].is_definition else ()
                elif each == EVERYTHING and each not in wanted:
                    wanted.add(each)
                    pending += slots
                elif each in slots and each not in wanted:
                    wanted.add(each)
                    pending += [slot] if isinstance(slot := slots[each], int) else ()
            for key in sorted(wanted & slots.keys(), key=self._turn):
                if key in slots:
                    self._bind(key)

    def _turn(self, key: Key) -> tuple[bool, int]:
        """Instances come last, since unpickling one can run the script's code."""
        slot = self.image.slots[key]
        unit = self.image.units[slot] if isinstance(slot, int) else None
        return bool(unit and unit.needs and not unit.is_definition), self._order[key]

    def value(self, number: int) -> object:
        if number in self._errors:
            raise self._errors[number]
        if number not in self._values:
            unit = self.image.units[number]
            try:
                self._values[number], self.memos[number] = self.unpickle(unit)
            except Exception as error:
                self._errors[number] = error
                raise
            self.image.units[number] = unit._replace(data=b"")
            _never_finalize(self.memos[number].values())
        return self._values[number]

    def unpickle(self, unit: Unit) -> tuple[object, dict[int, object]]:
        for number in unit.needs:
            self.value(number)
        unpickler: Any = _Unpickler(io.BytesIO(unit.data))
        return unpickler.load(), unpickler.memo.copy()

    def _bind(self, key: Key) -> None:
        slot, name = self.image.slots.pop(key), key[-1]
        try:
            value = self.value(slot) if isinstance(slot, int) else StandIn(slot.reason)
        except Exception as error:
            reason = f"A worker used the global {'.'.join(key)!r}, which it could not unpickle: {error!r}"
            slot = Failure(
                reason, "any" if isinstance(slot, int) and self.image.units[slot].is_definition else ""
            )
            value = StandIn(slot.reason)
        scope = rebuild.script_globals()
        owner = _owner(key) if key[1:] else None
        if isinstance(owner, StandIn):
            return
        holder = scope if owner is None else vars(owner)
        if name in holder:
            if isinstance(slot, Failure) and slot.will_do in ("any", type(holder[name]).__name__):
                return
            if not self.starting and (owner is not None or rebuild.prefers_own(name, value)):
                return  # The worker has been at work, and may have changed it.
        if owner is None:
            scope[name] = vars(sys.modules["__main__"])[name] = rebuild.given[name] = value
        else:
            rebuild.set_attribute(owner, name, value)


current: _Main | None = None
_replaced: list[types.ModuleType] = []  # The first `__main__` is still running.


def fill_main(image: Image, shared: list[object]) -> None:
    global current
    current = _Main(image, shared)
    if image.module is not None:
        _replaced.append(sys.modules["__main__"])
        sys.modules["__main__"] = sys.modules["__mp_main__"] = types.ModuleType("__main__")
        vars(sys.modules["__main__"]).update(image.module, __builtins__=builtins)
    vars(sys.modules["__main__"])["__getattr__"] = current.look_up
    current.provide(image.at_start)
    for unit in image.calls:
        load(unit)
    current.starting = False


def start(image: Image, shared: list[object], process: int) -> object:
    fill_main(image, shared)
    assert current is not None
    current.provide((), [process])
    return current.value(process)


def load(unit: Unit) -> Any:
    """Return a new copy of something that was added to the snapshot as a value of its own."""
    assert current is not None
    current.provide(unit.keys, unit.needs)
    return current.unpickle(unit)[0]


def shared_at(index: int) -> object:
    assert current is not None
    return current.shared[index]


def rebind(modules: list[str], name: str, value: object) -> None:
    for module in modules:
        setattr(rebuild.find(module), name, value)


def update_class(kind: type, attributes: dict[str, object]) -> None:
    """Give a class that the import has made the parent's methods."""
    if current and current.starting and not hasattr(kind, "__members__"):  # An enum's are fixed.
        for name, value in attributes.items():
            if not name.startswith("__"):
                rebuild.set_attribute(kind, name, value)


def _owner(key: Key) -> object:
    """Return the class or module that has the attribute `key`."""
    owner = rebuild.find("__main__", key[0])
    for name in key[1:-1]:
        if hasattr(owner, "__path__") and not hasattr(owner, name):
            owner = rebuild.find(f"{owner.__name__}.{name}")
        elif not isinstance(owner, StandIn):
            owner = getattr(owner, name)
    return owner


def _never_finalize(objects: Iterable[object]) -> None:
    """A fork never runs `__del__` on what it inherits. Here that could close the parent's envs or files."""
    for each in objects:
        if isinstance(getattr(type(each), "__del__", None), types.FunctionType):
            import ctypes

            ctypes.pythonapi.Py_IncRef(ctypes.py_object(each))
