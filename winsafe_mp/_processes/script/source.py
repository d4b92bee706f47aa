"""What the script's text says: where its guards are, and which names it binds and passes around."""

from __future__ import annotations

import ast
import functools
import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType, FunctionType
from typing import Any

__all__ = ["FUNCTIONS", "Source", "dotted", "look_up", "parse"]

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)

# What code mentions when it asks which process it is in.
_TEXTS = frozenset({"__main__", "__mp_main__", "MainProcess"})
_CALLS = frozenset({"current_process", "parent_process", "getpid", "getppid"})
_OWN_PACKAGES = ("winsafe_mp", "multiprocessing", "multiprocess")


def dotted(node: ast.AST) -> tuple[str, ...]:
    """Return the names in `a.b.c`, or none if the expression is of another form."""
    if isinstance(node, ast.Attribute):
        return (*start, node.attr) if (start := dotted(node.value)) else ()
    return (node.id,) if isinstance(node, ast.Name) else ()


def look_up(path: tuple[str, ...]) -> Any:
    """Return what a dotted name of the script means now, or None. It runs no property and no import."""
    found: Any = sys.modules["__main__"] if path else None
    for name in path:
        is_namespace = issubclass(type(found), (type, type(sys)))
        found = vars(found).get(name) if is_namespace else None
    return found


@functools.lru_cache(maxsize=1024)
def parse(text: str) -> Source:
    return Source(text)


class Source:
    """`guards` holds the ranges of lines that run, or not, depending on which process this is."""

    def __init__(self, text: str) -> None:
        try:
            self.tree = ast.parse(text)
        except SyntaxError:  # Edited since it started, or a notebook's cell that never ran.
            self.tree = ast.parse("")
        self._nodes = list(ast.walk(self.tree))
        self._flags: set[str] = set()  # As in `is_main = __name__ == "__main__"`.
        for node in self._nodes:
            if isinstance(node, (ast.Assign, ast.AnnAssign)) and node.value and self._asks(node.value):
                self._flags.update(_bound([node]))
        self.guards = list(self._find_guards())

    def _asks(self, expression: ast.AST) -> bool:
        """Does `expression` ask which process this is?"""
        return any(
            (getattr(node, "id", None) or getattr(node, "attr", None)) in _CALLS | self._flags
            or (isinstance(node, ast.Constant) and node.value in _TEXTS)
            for node in ast.walk(expression)
        )

    def _find_guards(self) -> Iterator[range]:
        for node in self._nodes:
            test = node.subject if isinstance(node, ast.Match) else getattr(node, "test", None)
            if isinstance(node, ast.Expr) and isinstance(node.value, ast.BoolOp):
                test = node.value.values[0]
            if test and (
                self._asks(test) or any(map(_tells_process, ast.walk(test))) or _marks_environment(node)
            ):
                lines = _lines(node)
                if isinstance(node, ast.If) and isinstance(node.body[-1], ast.Return):
                    around = (_lines(each) for each in self._nodes if isinstance(each, FUNCTIONS))
                    lines = range(lines.start, min(each.stop for each in around if lines.start in each))
                yield lines

    def under_guard(self, line: int) -> bool:
        return any(line in lines for lines in self.guards)

    def is_guarded(self, frames: list[FrameType]) -> bool:
        """A library can hold the guard too, as Sacred's `automain` does."""
        return any(
            self.under_guard(frame.f_lineno)
            if frame.f_globals is frames[0].f_globals
            else _compares_names(frame.f_code)
            for frame in frames
            if str(frame.f_globals.get("__name__")).partition(".")[0] not in _OWN_PACKAGES
        )

    @functools.cached_property
    def bound_under_guard(self) -> set[str]:
        """Name the globals that a guarded line, or any function, may assign."""
        declared = {name for node in self._nodes if isinstance(node, ast.Global) for name in node.names}
        return declared | {name for name, line in _bindings(self.tree.body) if self.under_guard(line)}

    @functools.cached_property
    def bound_by_import(self) -> set[str]:
        return {name for name, line in _bindings(self.tree.body) if not self.under_guard(line)}

    @functools.cached_property
    def used(self) -> set[str]:
        return {node.id for node in self._nodes if isinstance(node, ast.Name)}

    @functools.cached_property
    def passed_around(self) -> set[str]:
        """Name what a later message may bring up: all but the functions that are only ever called."""
        called = {id(node.func) for node in self._nodes if isinstance(node, ast.Call)}
        names = {node.id for node in self._nodes if isinstance(node, ast.Name) and id(node) not in called}
        for node in self._nodes:
            if isinstance(node, ast.ClassDef) or (isinstance(node, FUNCTIONS) and node.decorator_list):
                names.add(node.name)
        return names

    @functools.cached_property
    def named_by_closures(self) -> set[str]:
        """Name what lambdas and local definitions use, since those can travel in any message."""
        inner = [node for node in self._nodes if isinstance(node, ast.Lambda)]
        for function in (node for node in self._nodes if isinstance(node, FUNCTIONS)):
            kinds = (*FUNCTIONS, ast.ClassDef)
            inner += [each for line in function.body for each in ast.walk(line) if isinstance(each, kinds)]  # type: ignore[misc]
        return {each.id for node in inner for each in ast.walk(node) if isinstance(each, ast.Name)}

    @functools.cached_property
    def assigned_attributes(self) -> list[tuple[str, ...]]:
        """Return each `a.b` in an assignment to `a.b` or to `a.b[key]`."""
        stored = (node for node in self._nodes if isinstance(getattr(node, "ctx", None), ast.Store))
        paths = (dotted(node.value if isinstance(node, ast.Subscript) else node) for node in stored)
        return [path for path in dict.fromkeys(paths) if len(path) > 1]


def _lines(node: Any) -> range:
    return range(node.lineno, node.end_lineno + 1)


def _compares_names(code: CodeType) -> bool:
    return any(type(each) is str and each in _TEXTS for each in code.co_consts)


def _tells_process(node: ast.AST) -> bool:
    """Is this part of a condition the module's name, or the call of a function that asks for it?"""
    called = look_up(dotted(node.func)) if isinstance(node, ast.Call) else None
    if type(called) is FunctionType:
        return _compares_names(called.__code__) or not _CALLS.isdisjoint(called.__code__.co_names)
    return dotted(node) in (("__name__",), ("__spec__",))


def _marks_environment(node: ast.AST) -> bool:
    """Is this `if` a guard by a variable that it tests and then sets, for its workers to inherit?"""
    if not isinstance(node, ast.If):
        return False
    tested = {each.value for each in ast.walk(node.test) if isinstance(each, ast.Constant)}
    return any(
        isinstance(each, ast.Subscript)
        and isinstance(each.ctx, ast.Store)
        and dotted(each.value)[-1:] == ("environ",)
        and getattr(each.slice, "value", ...) in tested
        for each in ast.walk(node)
    )


def _bound(nodes: Iterable[ast.AST]) -> set[str]:
    return {name for name, _ in _bindings(nodes)}


def _bindings(nodes: Iterable[ast.AST]) -> Iterator[tuple[str, int]]:
    """Yield the names that `nodes` bind in their own scope, each with its line."""
    for node in nodes:
        if isinstance(node, (*FUNCTIONS, ast.ClassDef)):
            yield node.name, node.lineno
        elif isinstance(node, ast.alias):
            yield (node.asname or node.name).partition(".")[0], node.lineno
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id, node.lineno
        elif not isinstance(node, (ast.Lambda, ast.comprehension)):
            yield from _bindings(ast.iter_child_nodes(node))
