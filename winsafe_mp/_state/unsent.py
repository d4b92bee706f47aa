"""Word the error for an object that could not be sent, with its path from a name that the user knows."""

from __future__ import annotations

import functools
import gc
import re
import sys
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import FunctionType, GetSetDescriptorType, MethodType, ModuleType
from typing import Any

from .._base.own_code import is_own_module, namespace_of
from .._pickling import objects
from .._pickling.objects import walk
from .._pickling.substitutes import StandIn
from .checksums import checksum

_MOST_SEARCHED = 200_000
_CONTENTS: tuple[Callable[[Any], object], ...] = (
    repr,
    zlib.crc32,
    lambda digest: digest.hexdigest(),
    lambda network: checksum(dict(network.state_dict())),
    lambda surface: zlib.crc32(surface.get_buffer()),
)


class Unsent:
    """Words the error for a `StandIn`. The path to it is searched for only when the error is raised.

    Args:
        keep: The object's `signs_of`, if a global that the import makes anew will do in its place.
    """

    def __init__(self, problem: str, fix: str, keep: str = "") -> None:
        self.problem, self.fix, self.keep = problem, fix, keep

    def __call__(self, stand_in: StandIn) -> str:
        root, path, holder = _way_to(stand_in)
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


def _way_to(wanted: StandIn) -> tuple[str, str, str]:
    """Return the global or argument that holds `wanted`, the path, and any library class that ends it."""
    process = vars(sys.modules["multiprocessing.process"]).get("_current_process")
    given, roots = dict(objects.attributes_of(process)), []
    if type(target := given.pop("_target", None)) is MethodType:
        roots.append((type(target.__self__).__name__, target.__self__))
    roots += [("args", given.pop("_args", ())), ("kwargs", given.pop("_kwargs", ())), ("target", target)]
    roots += [(f"{type(process).__name__}.{name}", each) for name, each in given.items()]
    pending = [("", path, "", value) for path, value in roots]
    for module in filter(is_own_module, list(sys.modules)):
        prefix = "" if module == "__main__" else f"{module}."
        named = [(prefix + name, each) for name, each in namespace_of(sys.modules[module]).items()]
        pending += (
            (f"the global {name!r}", name, "", each) for name, each in named if module != "__mp_main__"
        )

    def steps(place: tuple[str, str, str, object]) -> Iterator[tuple[str, str, str, object]]:
        root, path, holder, value = place
        kind = type(value)
        is_plain = kind.__module__ in ("builtins", "collections", "functools", "types", "argparse")
        holder = holder or ("" if is_plain or is_own_module(kind.__module__) else kind.__name__)
        for step, each in _parts(value) if gc.is_tracked(value) else ():
            if gc.is_tracked(each) or each is wanted:
                yield root, path if holder else path + step, holder, each

    places = walk(pending, steps, _MOST_SEARCHED, key=lambda place: id(place[3]))
    found = ((root or path, path, holder) for root, path, holder, value in places if value is wanted)
    return next(found, ("an object of its parent's", "it", ""))


def _parts(value: Any) -> Iterator[tuple[str, object]]:
    if issubclass(type(value), dict):
        yield from (
            (f"[{key!r}]" if type(key) in (str, int) else "[...]", each) for key, each in dict.items(value)
        )
    elif type(value) in (list, tuple, deque):
        yield from ((f"[{index}]", each) for index, each in enumerate(value))
    elif type(value) is FunctionType:
        cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
        yield from ((f".<closure {name!r}>", each) for name, cell in cells for each in gc.get_referents(cell))
        yield from ((".<default>", each) for each in value.__defaults__ or ())
    elif issubclass(type(value), type):
        yield from (
            (f".{name}", each) for name, each in vars(value).items() if is_own_module(value.__module__)
        )
        return
    elif issubclass(type(value), ModuleType):
        return
    elif type(value) in (MethodType, functools.partial, set):
        yield from (("", each) for each in gc.get_referents(value))
    yield from ((f".{name}", each) for name, each in objects.attributes_of(value).items())
    yield from ((f".{name}", each) for name, each in objects.slots_of(value).items())
