"""Find what the program calls its objects, so that the code that loads them can be pasted into it."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Any

from .._base.stack import package_of
from .._pickling.parts import held_by
from .saving import Saving

_DEPTH, _WIDTH, _MOST = 3, 200, 2000  # A replay buffer must not slow the search.
_NOT_THE_PROGRAM = (
    "winsafe_mp",
    "torch",
    "IPython",
    "ipykernel",
    "traitlets",
    "tornado",
    *sys.stdlib_module_names,
)


def expressions(saving: Saving) -> dict[int, str]:
    """Return an expression such as `agent.actor` for the id of each object that a variable leads to."""
    found: dict[int, str] = {}
    taken: dict[str, int] = {}  # One name must not stand for two objects.
    frames = [each for each in saving.frames if package_of(each) not in _NOT_THE_PROGRAM]
    spaces = [each.f_globals for each in frames]
    # Before 3.13, reading a frame's variables keeps their values alive, and changes what `locals()` gave.
    if saving.is_last or sys.version_info >= (3, 13):
        spaces = [space for each in frames for space in (each.f_locals, each.f_globals)]
    spaces.append(vars(sys.modules["__main__"]))
    # The first variable that leads to an object names it. A later one, such as a loop's, may not last.
    for space in {id(each): each for each in spaces}.values():
        for variable, value in list(space.items()):
            is_ipythons = variable == "Out" or str(type(value).__module__).startswith("IPython")
            if (
                is_ipythons
                or str(variable).startswith("_")
                or taken.setdefault(variable, id(value)) != id(value)
            ):
                continue
            level = [(found.setdefault(id(value), variable), value)]
            for _ in range(_DEPTH):
                parts = ((name + step, part) for name, each in level for step, part in _parts(each))
                level = [each for each in islice(parts, _MOST) if id(each[1]) not in found]
                found.update((id(part), name) for name, part in reversed(level))
    return found


def _parts(value: Any) -> Iterator[tuple[str, Any]]:
    """Yield the items and attributes of `value` that an expression can name for good."""
    for step, key, part in () if issubclass(type(value), (type, deque)) else held_by(value, _WIDTH):
        if type(key) in (int, str) and (step[0] == "[" or (step == ".{}" and str(key).isidentifier())):
            yield step.format(key), part
