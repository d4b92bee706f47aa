"""The little that a worker gets of other modules: what the script itself has visibly done to them."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from ... import _log
from ..._pickling.call import Call
from ..._pickling.names import MAIN, has_name, is_definition, is_library
from ..._pickling.parts import ATOMS
from . import restore
from .guard import script_text
from .restore import Key, Unit
from .snapshot import Snapshot
from .source import Source, look_up, parse

__all__ = ["assigned_attributes", "imports_with_effects", "objects_in_common", "units_of"]


def _sources() -> list[Source]:
    text, cells = script_text(), look_up(("_ih",))  # IPython's history.
    return [parse(each) for each in ([text] if text else cells or ())]


def assigned_attributes() -> list[Key]:
    """Return what the script has assigned in other modules, as in `config.GAMMA = 0.5`."""
    return [
        path
        for source in _sources()
        for path in source.assigned_attributes
        if isinstance(owner := look_up(path[:-1]), (type, ModuleType))
        and path[-1] in vars(owner)
        and getattr(owner, "__module__", owner.__name__) not in (*MAIN, "sys", "os")
    ]


def objects_in_common(snapshot: Snapshot) -> Iterator[Unit]:
    """After `from config import PARAMS`, the script and that module must go on sharing one object."""
    plain = {name: vars(each) for name, each in list(sys.modules.items()) if type(each) is ModuleType}
    own = {name: each for name, each in plain.items() if name not in MAIN and not is_library(name)}
    for name, value in snapshot.scope.items():
        holders = [module for module, scope in own.items() if name in scope and scope[name] is value]
        if holders and not (is_definition(value) or type(value) in (*ATOMS, tuple, ModuleType)):
            snapshot.add_globals([(name,)])
            if id(value) in snapshot.places:
                yield snapshot.units[snapshot.add_value(Call(restore.rebind, holders, name, value))]


def imports_with_effects(snapshot: Snapshot) -> list[Key]:
    """Return the program's own imports, and those that it never uses but for their effects."""
    used = {name for source in _sources() for name in source.used}
    homes = {name: _module_of(value) for name, value in snapshot.scope.items()}
    return [
        (name,)
        for name, home in homes.items()
        if home not in MAIN and not (is_library(home) and name in used)
    ]


def _module_of(value: Any) -> str:
    """Name the module that an `import` took `value` from, or `__main__`."""
    if issubclass(type(value), ModuleType):
        return str(value.__name__)
    return str(value.__module__) if is_definition(value) and has_name(value) else "__main__"


def units_of(snapshot: Snapshot, calls: list[Call]) -> list[Unit]:
    units = []
    for call in calls:
        try:
            units.append(snapshot.copy_of(call))
        except Exception as error:  # The ids are pickled already.
            _log.warning(f"the set-up of a logger stays in the parent: {error!r}")
    return units
