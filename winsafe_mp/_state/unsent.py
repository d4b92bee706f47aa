"""Word the error for an object that could not be sent, with its path from a name that the user knows."""

from __future__ import annotations

import re
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from types import GetSetDescriptorType
from typing import TYPE_CHECKING, Any

from .._pickling import objects
from .._pickling.main_globals import script_globals
from .._pickling.substitutes import StandIn
from .checksums import checksum

if TYPE_CHECKING:
    from .._pickling.paths import Node, Search

# What the user is told was used, the path, and the class of any library's object at which that path ends.
Way = tuple[str, str, str]

NEARBY = 30, 1000  # The width and the length of a search in the parent, where it delays a start.
_MOST_SEARCHED = 200_000
_CONTENTS: tuple[Callable[[Any], object], ...] = (
    repr,
    zlib.crc32,
    lambda digest: digest.hexdigest(),
    lambda network: checksum(dict(network.state_dict())),
    lambda surface: zlib.crc32(surface.get_buffer()),
)


class Unsent:
    """Words the error for a `StandIn`.

    Args:
        keep: The object's `signs_of`, if a global that the import makes anew will do in its place.
        way: What a short search in the parent has found. Without it, the worker searches when it raises.
        source: The name of what it was sent with, for when no search finds it.
    """

    def __init__(
        self, problem: str, fix: str, keep: str = "", way: Way | None = None, source: str = ""
    ) -> None:
        self.problem, self.fix, self.keep, self.way, self.source = problem, fix, keep, way, source

    def __call__(self, stand_in: StandIn) -> str:
        vague = f"<a part of {self.source or 'the data from the parent'}>"
        root, path, holder = self.way or _way_in_worker(stand_in) or (vague, vague, "")
        problem = f"is a {holder}, and a part of it {self.problem}" if holder else self.problem
        lines = "\n    ".join(filter(None, [path, problem, self.fix and f"Fix: {self.fix}"]))
        return f"A worker used {root}, which cannot be sent to another process:\n  {lines}"


def signs_of(value: Any) -> str:
    """Describe what can be seen of an object that cannot be pickled, leaving out addresses and handles."""
    kind, attributes = type(value), objects.attributes_of(value)
    natives = (each for base in kind.__mro__[:-1] for each in vars(base).items())
    fields = [name for name, each in natives if type(each) is GetSetDescriptorType]
    signs: list[object] = []
    for name in sorted(each for each in {*attributes, *fields} if each[:1] != "_"):
        with suppress(Exception):
            if type(each := getattr(value, name)).__name__ == "_FuncPtr":  # A `CDLL` keeps each that is used.
                signs += (
                    [(name, each.argtypes, each.restype)]
                    if each.argtypes or each.restype._type_ not in "il"
                    else []
                )
            elif not (type(each) is int and each > 1 << 16):
                signs.append((name, checksum(each)))
    for show in _CONTENTS:
        with suppress(Exception):
            signs.append(re.sub(r"\b(0x|handle )[0-9A-Fa-f]+", "", str(show(value))))
    return f"{kind.__qualname__} {zlib.crc32(ascii(signs).encode())}"


def way_to(value: object, search: Search, known: Search) -> Way | None:
    """Search for `value`. Unless the path found starts at a global, prefer one from a variable in `known`."""
    from .._pickling.paths import as_known, outside_libraries

    if not (node := search.find(value)):
        return None
    node = node if _global_of(node) else as_known(node, known)
    end = outside_libraries(node)
    return _global_of(end) or end.path(), end.path(), "" if end is node else type(end.value).__name__


def _global_of(node: Node) -> str:
    module, _, name = str((root := node.trail()[-1]).key).rpartition(".")
    scope = objects.attributes_of(sys.modules.get(module)) if module else script_globals()
    return f"the global {root.key!r}" if scope.get(name) is root.value else ""


def _way_in_worker(stand_in: StandIn) -> Way | None:
    from .._pickling.paths import Search, parts_of_process, variables

    process = vars(sys.modules["multiprocessing.process"]).get("_current_process")
    roots, known = [*variables(), *parts_of_process(process)], Search(())
    # First go past large containers, such as a replay buffer, and only then through them.
    ways = (way_to(stand_in, Search(roots, width, _MOST_SEARCHED), known) for width in (200, _MOST_SEARCHED))
    return next(filter(None, ways), None)
