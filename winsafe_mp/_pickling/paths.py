"""Give the path to an object from something that the user knows, such as a variable."""

from __future__ import annotations

import re
import reprlib
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

from .._base.own_code import PLUMBING, is_own_frame, is_own_module, own_modules
from .._base.stack import callers
from .main_globals import script_globals
from .objects import ATOMS, attributes_of, is_env
from .parts import Part, held_by

# Objects, each with the name that its user knows, or with "" if it is only what a library has packed.
Names = Iterable[tuple[str, object]]

_PLAIN = ("builtins", "collections", "functools", "types", "argparse", "numpy")


class Node:
    """An object, and the step to it from its parent. `step` is a format for `key`."""

    __slots__ = ("depth", "key", "parent", "pickler", "step", "value")

    def __init__(self, parent: Node | None, step: str, key: object, value: object, pickler: str = "") -> None:
        self.parent, self.step, self.key, self.value, self.pickler = parent, step, key, value, pickler
        self.depth: int = parent.depth + 1 if parent else 0

    def trail(self) -> list[Node]:
        """Return the nodes from this one up to the root."""
        nodes, node = [self], self.parent
        while node:
            nodes.append(node)
            node = node.parent
        return nodes

    def path(self, longest: int = 200) -> str:
        nodes = self.trail()[::-1]
        if len(nodes) <= longest:
            return "".join(node.label() for node in nodes)
        head, tail = ("".join(node.label() for node in part) for part in (nodes[:8], nodes[-8:]))
        return f"{head}<{len(nodes) - 16} more steps>{tail}"

    def label(self) -> str:
        if self.step == "[{!r}]" and type(self.key) not in ATOMS:
            return f"[{reprlib.repr(self.key)}]"  # Bounded, and safe against a `__repr__` that raises.
        return self.step.format(self.key)


class Search:
    """Goes breadth first from `roots`, through `width` items of each container, only as far as is asked."""

    def __init__(self, roots: Names, width: int = 200, most: int = 20_000) -> None:
        self._roots, self._width, self._most = iter(roots), width, most
        self._found: dict[int, Node] = {}
        self._pending: deque[Node] = deque()

    def find(self, value: object) -> Node | None:
        self._add(None, (("{}", *each) for each in self._roots))
        while id(value) not in self._found and self._pending and len(self._found) < self._most:
            self._add(node := self._pending.popleft(), held_by(node.value, self._width))
        return self._found.get(id(value))

    def _add(self, parent: Node | None, parts: Iterable[Part]) -> None:
        for step, key, part in parts:
            if type(part) not in ATOMS and id(part) not in self._found:
                self._found[id(part)] = node = Node(parent, step, key, part)
                self._pending.append(node)


def name_of(value: object) -> str:
    is_named = issubclass(type(value), (type, FunctionType, MethodType, BuiltinFunctionType))
    return str(getattr(value, "__name__", "")) if is_named else type(value).__name__


def variables() -> Iterator[tuple[str, object]]:
    """Yield the variables of own code: the script's globals, each thread's locals, and other globals."""
    # Before 3.13, reading a frame's variables keeps their values alive, and changes what `locals()` gave.
    tops = sys._current_frames().values() if sys.version_info >= (3, 13) else ()
    spaces = [
        script_globals(),
        *(each.f_locals for top in tops for each in callers(top) if is_own_frame(each)),
    ]
    named = [each for space in spaces for each in list(space.items())]
    named += (
        (f"{at}.{name}", each) for at, scope in own_modules().items() for name, each in [*scope.items()]
    )
    # A name such as a prompt's `_` comes last.
    yield from sorted(named, key=lambda each: str(each[0])[:1] == "_")


def parts_of_process(process: Any) -> Iterator[tuple[str, object]]:
    """Yield what `process` is given. An argument has the name of its parameter, if that is in own code."""
    target, args, kwargs = map(attributes_of(process).get, ("_target", "_args", "_kwargs"))
    if type(function := target.__func__ if type(target) is MethodType else target) is FunctionType:
        names = function.__code__.co_varnames[function is not target : function.__code__.co_argcount]
        yield from (
            (*zip(names, args or (), strict=False), *(kwargs or {}).items()) if _is_own(function) else ()
        )
    yield from (("", each) for each in (target, args, kwargs, process))


def as_known(node: Node, known: Search) -> Node:
    """Return `node` with a trail that starts at a variable in `known`, if one leads to an object on it.

    Else a root that has no name gives way to the first object of own code, or the first that is no packing.
    """
    trail = node.trail()[::-1]
    # A method is known by its object: `agent.lock`, and not `work.__self__.lock`.
    found = enumerate(None if type(each.value) is MethodType else known.find(each.value) for each in trail)
    named = ((at, way) for at, way in found if way and not re.search(r"^__|\.[_<]", way.path()))
    at, start = next(named, (0, trail[0]))
    if not start.parent and not start.key:
        contents = [at for at, each in enumerate(trail) if not _is_packing(type(each.value))] or [
            len(trail) - 1
        ]
        at = next((at for at in contents if _is_own(trail[at].value)), contents[0])
        name = name_of(value := trail[at].value)
        start = Node(None, "{}", name if type(value) is FunctionType else f"<the {name}>", value)
    for each in trail[at + 1 :]:
        start = Node(start, each.step, each.key, each.value)
    return start


def outside_libraries(node: Node) -> Node:
    """Return the library's object that has `node` deep inside, where a path tells nothing. Else `node`."""
    for each in node.trail()[1:]:
        if _is_own(each.value) or is_env(each.value):
            break
        if type(each.value).__module__ not in _PLAIN:
            node = each
    return node


def _is_own(value: object) -> bool:
    has_module = type(value) is FunctionType or issubclass(type(value), type)
    return is_own_module((value if has_module else type(value)).__module__)


def _is_packing(kind: type) -> bool:
    is_plumbing = str(kind.__module__).partition(".")[0] in (*PLUMBING, "concurrent")
    return kind is tuple or is_plumbing or kind.__name__ == "CloudpickleWrapper"
