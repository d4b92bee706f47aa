"""Walk an object as a pickler would, and give the path to everything in it that cannot travel."""

from __future__ import annotations

import io
import sys
import types
from collections import deque
from collections.abc import Collection, Iterable
from typing import Any

from .._advice import look_up
from .._advice.table import ENV, GENERAL, OBJECT
from .._base.errors import Fault
from . import objects
from .objects import ATOMS, controls_processes, is_env, is_shared
from .parts import Part, parts_of
from .paths import Names, Node, Search, as_known
from .views import shared_owner

_DEEPEST = 200_000  # A `__reduce__` can invent new objects without end.


class Findings:
    def __init__(self, known: Search | None) -> None:
        self.known = known
        self.faults: list[Fault] = []
        self.warnings: list[Fault] = []
        self.shared: list[Any] = []
        self.views: list[Any] = []  # Arrays in memory that other processes see.
        self.largest: tuple[int, Node] | None = None
        self.deepest: Node | None = None

    def largest_path(self) -> str | None:
        return self.largest[1].path() if self.largest else None

    def _path(self, node: Node, longest: int = 200) -> str:
        return (as_known(node, self.known) if self.known else node).path(longest)

    def fault(self, node: Node, problem: str) -> Fault:
        what, fix = describe_unpicklable(node.value)
        if owners := [each for each in node.trail()[1:] if objects.is_env(each.value)]:
            fix = f"{self._path(owners[-1])} is an env that was built in the parent. {ENV}"
        return Fault(self._path(node), f"is {what}, {problem}", fix, _captured_by(node))

    def or_else(self, error: BaseException) -> list[Fault]:
        """Return the faults, or the best account of `error` if no single object explains it."""
        if self.faults or self.deepest is None:
            return self.faults
        if isinstance(error, RecursionError) or isinstance(error.__cause__, RecursionError):
            problem = f"is nested {self.deepest.depth} levels deep, more than a pickler can follow."
            fix = "Flatten the structure into a list, or build it inside the worker."
            return [Fault(self._path(self.deepest, 20), problem, fix, _captured_by(self.deepest))]
        root = self.deepest.trail()[-1]
        return [Fault(self._path(root), f"cannot be pickled: {type(error).__name__}: {error}", GENERAL)]


def locate(
    roots: Names, pickler: str, *, at_start: bool, carried: Collection[type] = (), known: Search | None = None
) -> Findings:
    """Walk the named `roots` once, breadth first, without recursion.

    Args:
        pickler: "pickle", "cloudpickle", "dill", or "winsafe_mp" for ours, which can copy functions.
        at_start: Whether they go to a process as it starts, when queues and locks may be shared.
        carried: Types for which the pickler has reducers of its own.
        known: The user's variables, at which paths are to start where they can.
    """
    findings = Findings(known)
    pending = deque(Node(None, "{}", name, value, pickler) for name, value in roots)
    seen = {id(node.value): node.value for node in pending}  # Holds temporaries too, or ids would repeat.
    sharing: dict[type, bool] = {}
    while pending:
        node = findings.deepest = pending.popleft()
        value, kind, pickler = node.value, type(node.value), node.pickler
        if kind not in sharing or kind.__module__ in ("ctypes", "_ctypes") or hasattr(kind, "_type_"):
            sharing[kind] = is_shared(value)
        if sharing[kind] and (at_start or kind.__name__.endswith("Connection")):
            findings.shared.append(value)
            continue
        if (kind in carried and kind.__module__ not in ("builtins", "functools")) or node.depth > _DEEPEST:
            continue
        if controls_processes(value):
            findings.faults.append(findings.fault(node, "which works only in the process that made it."))
            continue
        try:
            parts: Iterable[Part]
            if kind.__name__ == "CloudpickleWrapper":  # As in SB3 and Gymnasium.
                parts, pickler = [(".{}", *pair) for pair in vars(value).items()], "cloudpickle"
            else:
                parts = parts_of(value, pickler)
            _note_risks(node, findings)
            for step, key, part in parts:
                if type(part) in ATOMS:
                    if type(part) in (bytes, bytearray, str) and len(part) > 4096:  # type: ignore[arg-type]
                        _note_size(Node(node, step, key, part, pickler), len(part), findings)  # type: ignore[arg-type]
                elif id(part) not in seen:
                    seen[id(part)] = part
                    pending.append(Node(node, step, key, part, pickler))
        except Exception as error:
            who = "pickle" if pickler == "winsafe_mp" else pickler
            findings.faults.append(
                findings.fault(node, f"which {who} refuses ({type(error).__name__}: {error}).")
            )
    return findings


def _note_size(node: Node, size: int, findings: Findings) -> None:
    if findings.largest is None or size > findings.largest[0]:
        findings.largest = size, node


def _note_risks(node: Node, findings: Findings) -> None:
    """Note what pickles without complaint and still does not do what its owner expects."""
    value: Any = node.value
    kind = type(value)
    if kind is list or kind is dict or kind is tuple:
        if len(value) > 512:
            _note_size(node, 8 * len(value), findings)
    elif (numpy := sys.modules.get("numpy")) and kind is numpy.ndarray:
        _note_size(node, value.nbytes, findings)
        if shared_owner(value) is not None:
            findings.views.append(value)
    elif issubclass(kind, io.IOBase) and not issubclass(kind, (io.StringIO, io.BytesIO)):
        if any(value is each for each in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)):
            return
        if node.pickler == "dill" and (value.closed or value.writable()):
            findings.faults.append(
                findings.fault(node, "which dill would open again in the worker, wiping the file.")
            )
        elif value.writable():
            findings.faults.append(
                findings.fault(node, "of which the worker gets a copy in memory: writes are lost.")
            )
        else:
            findings.warnings.append(findings.fault(node, "of which the worker gets its own copy."))
    elif kind.__module__ == "_thread":
        findings.warnings.append(
            findings.fault(node, "of which each worker gets its own copy: it locks nothing.")
        )
    elif node.parent and objects.is_env(value) and not any(objects.is_env(n.value) for n in node.trail()[1:]):
        findings.warnings.append(
            findings.fault(node, "of which each worker gets a copy, seed and state included.")
        )


def describe_unpicklable(value: object) -> tuple[str, str]:
    """Return what kind of thing `value` is, and how to do without sending it."""
    kind = type(value)
    name = f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")
    sort = "shared" if is_shared(value) else "file" if issubclass(kind, io.IOBase) else "env" * is_env(value)
    classes = (f"{each.__module__}.{each.__name__}" for each in kind.__mro__)
    what, fix = look_up(OBJECT, "\n".join([sort, *classes]))
    if kind is types.FunctionType or issubclass(kind, type):
        return what, fix
    name = getattr(value, "name", name) if sort == "file" else name
    return (f"{what} ({name})", fix) if what else (f"a {name}", GENERAL)


def _captured_by(node: Node) -> str:
    for each in node.trail():
        if type(each.value) is types.FunctionType:
            code = each.value.__code__
            verb = "Defined as" if each is node else "Captured by"
            return f'{verb} {each.value.__qualname__}: file "{code.co_filename}", line {code.co_firstlineno}'
    return ""
