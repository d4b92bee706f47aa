"""Find what importing the script would do, besides importing, defining and computing constants.

A worker that does not import the script is given the script's globals. So only what lies outside them
counts: changes to other modules, and output.
"""

from __future__ import annotations

import argparse
import ast
import re
import sys
from collections.abc import Iterable, Iterator
from types import FunctionType, ModuleType

from ..._pickling.names import MAIN, is_library
from .source import FUNCTIONS, Source, dotted, look_up

__all__ = ["OUTPUT", "OVERWRITES", "SET_UP", "first_lines"]

SET_UP, OUTPUT, OVERWRITES = "set-up", "output", "overwrites"

# Patterns for the full name of what is called or assigned to, tried in this order.
_KINDS = (
    (  # These reach a worker anyway, or do nothing.
        r"winsafe_mp\..*|sys\.(path|argv|exit)\b.*|os\.(environ\b.*|chdir|makedirs)|\w+\.mkdir|"
        r".*\b(set_start_method|freeze_support)|gymnasium\.(envs\.registration\.)?register(_envs)?",
        None,
    ),
    (r"shutil\.rmtree|os\.(remove|unlink|mkdir)|.*\b(write_text|write_bytes|unlink)", OVERWRITES),
    (r"print|.*\.(pprint|write|writelines|flush|close|debug|info|warn|warning|error|sleep)", OUTPUT),
    (r"(.*[._])?(seed|register|patch|setattr|setup|configure|basicConfig|init|set_\w+)(_\w+)?", SET_UP),
)
_IN_WORKER = r"== '__mp_main__'|!= '__main__'"  # A branch that only workers take.
_PLAIN_DATA = (list, dict, set, argparse.Namespace, argparse._ActionsContainer, argparse.Action)


def first_lines(source: Source) -> dict[str, int]:
    """Return, for each kind of effect, the first top-level line that has it."""
    functions = {node.name: node for node in source.tree.body if isinstance(node, (*FUNCTIONS, ast.ClassDef))}
    found: dict[str, int] = {}
    for statement in source.tree.body:
        for kind in _Walk(source, functions).effects([statement]):
            if kind:
                found.setdefault(kind, statement.lineno)
    return found


class _Walk:
    def __init__(
        self, source: Source, functions: dict[str, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef]
    ) -> None:
        self._source, self._unvisited = source, dict(functions)

    def effects(self, nodes: Iterable[ast.AST]) -> Iterator[str | None]:
        for node in nodes:
            if isinstance(node, ast.stmt) and self._source.under_guard(node.lineno):
                if isinstance(node, ast.If) and (
                    node.orelse or re.search(_IN_WORKER, ast.unparse(node.test))
                ):
                    yield None if isinstance(node.body[-1], ast.Return) else SET_UP
                continue
            if isinstance(node, (*FUNCTIONS, ast.ClassDef)):
                yield from self._decorators(node)
            if isinstance(node, (*FUNCTIONS, ast.Lambda)):
                continue
            if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
                yield from self._call(node.value, for_its_value=False)
                node = node.value
            elif isinstance(node, ast.Call):
                yield from self._call(node, for_its_value=True)
            elif isinstance(node, (ast.Attribute, ast.Subscript)) and not isinstance(node.ctx, ast.Load):
                yield _assignment(node)
            yield from self.effects(ast.iter_child_nodes(node))

    def _decorators(
        self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
    ) -> Iterator[str | None]:
        """One that returns what it was given is there for its effect, such as an entry in a registry."""
        is_wrapped = "__wrapped__" in getattr(look_up((node.name,)), "__dict__", ())
        for each in node.decorator_list:
            path = dotted(each.func if isinstance(each, ast.Call) else each)
            if path[:1] and path[0] in self._unvisited:
                yield from self._enter(path[0])
            elif not is_wrapped and look_up(path[:1]) is not None:
                package = _full_name(path).partition(".")[0]
                yield None if package in sys.stdlib_module_names or package in MAIN else SET_UP

    def _enter(self, name: str) -> Iterator[str | None]:
        node = self._unvisited.pop(name)
        made = [each for each in node.body if isinstance(each, FUNCTIONS) and each.name == "__init__"]
        for function in made if isinstance(node, ast.ClassDef) else [node]:
            yield from self.effects(function.body)

    def _call(self, call: ast.Call, *, for_its_value: bool) -> Iterator[str | None]:
        path = dotted(call.func) or ("_", getattr(call.func, "attr", ""))
        called, name = look_up(path), _full_name(path)
        if len(path) == 1 and getattr(called, "__module__", None) in MAIN:
            yield from self._enter(path[0]) if path[0] in self._unvisited else ()
        elif path[-1] == "open":
            given = [*call.args[len(path) == 1 :], *(each.value for each in call.keywords)]
            modes = {each.value for each in given if isinstance(each, ast.Constant)}
            yield OVERWRITES if modes & {"w", "wb", "wt", "w+", "x", "xb"} else None
        elif not (len(path) > 1 and isinstance(look_up(path[:1]), _PLAIN_DATA) and _is_own(path[0])):
            is_users = type(called) is FunctionType and not is_library(called.__module__)
            yield _kind(name, SET_UP if is_users or not for_its_value else None)


def _assignment(target: ast.expr) -> str | None:
    while not (path := dotted(target)) and isinstance(target, (ast.Attribute, ast.Subscript)):
        target = target.value
    return None if path and _is_own(path[0]) else _kind(_full_name(path), SET_UP) and SET_UP


def _is_own(name: str) -> bool:
    """Is this a local variable, or a global that belongs to the script and to no other module?"""
    value = look_up((name,))
    if isinstance(value, (ModuleType, type, FunctionType)):
        return getattr(value, "__module__", None) in MAIN
    others = (each for key, each in list(sys.modules.items()) if key not in MAIN and type(each) is ModuleType)
    return value is None or not any(vars(each).get(name) is value for each in others)


def _full_name(path: tuple[str, ...]) -> str:
    first = look_up(path[:1])
    if isinstance(first, ModuleType):
        return ".".join((first.__name__, *path[1:]))
    if callable(first) and hasattr(first, "__name__") and getattr(first, "__module__", None):
        return ".".join((first.__module__, first.__name__, *path[1:]))
    return ".".join(path)


def _kind(name: str, otherwise: str | None) -> str | None:
    return next((kind for pattern, kind in _KINDS if re.fullmatch(pattern, name)), otherwise)
