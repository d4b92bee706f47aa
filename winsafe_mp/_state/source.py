"""The source of a program's file: its main guards, and the names that it binds."""

from __future__ import annotations

import ast
import functools
import linecache
import sys
import warnings
from collections.abc import Iterable, Iterator, Set
from types import CodeType, FunctionType
from typing import Any, TypeGuard

from .._pickling.definitions import codes_in

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)

# What code mentions when it asks which process it is in.
_TEXTS = frozenset({"__main__", "__mp_main__", "MainProcess"})
_CALLS = frozenset({"current_process", "parent_process", "getpid", "getppid"})


@functools.lru_cache(maxsize=64)
def source_of(code: CodeType | None, path: str = "") -> Script | None:
    """Parse the file of `code`, or `path`. Cached by `code`, since a console may rerun an edited file."""
    linecache.checkcache(path := path or (code.co_filename if code else ""))
    try:
        text = "".join(linecache.getlines(path))
        return Script(_compile(text, ast.PyCF_ONLY_AST), text) if text else None
    except (SyntaxError, ValueError):  # It has been changed since it started.
        return None


def _compile(source: Any, flags: int = 0) -> Any:
    with warnings.catch_warnings():  # Python has shown this file's warnings already.
        warnings.simplefilter("ignore")
        return compile(source, "", "exec", flags, dont_inherit=True)


def dotted(node: ast.AST) -> tuple[str, ...]:
    """Return the names in `a.b.c`, or none if the expression is of another form."""
    if isinstance(node, ast.Attribute):
        return (*start, node.attr) if (start := dotted(node.value)) else ()
    return (node.id,) if isinstance(node, ast.Name) else ()


def look_up(path: tuple[str, ...]) -> Any:
    """Return what a dotted name of the script means now, or None. It runs no property and no import."""
    found: Any = vars(sys.modules["__main__"]).get(path[0]) if path else None
    for name in path[1:]:
        is_namespace = issubclass(type(found), (type, type(sys)))
        found = vars(found).get(name) if is_namespace else None
    return found


class Script:
    """A parsed file.

    Attributes:
        guards: Each statement whose condition asks which process this is, with the lines that it governs.
    """

    def __init__(self, tree: ast.Module, text: str = "") -> None:
        self.tree, self.text, self.nodes = tree, text, list(ast.walk(tree))
        self._flags: set[str] = set()  # Variables that tell the process: `parent = parent_process()`.
        self._name_flags: set[str] = set()  # As in `is_main = __name__ == "__main__"`.
        for node in self.nodes:
            if isinstance(node, (ast.Assign, ast.AnnAssign)) and node.value:
                for flags, names in ((self._flags, _CALLS), (self._name_flags, set())):
                    if _mentions(node.value, names | flags):
                        flags.update(_bindings([node]))
        self.guards = dict(self._find_guards())

    def has(self, code: CodeType) -> bool:
        """Was `code` compiled from this text? Not if the file has been edited since."""
        return code in self._codes

    @functools.cached_property
    def _codes(self) -> set[CodeType]:
        try:
            return set(codes_in(_compile(self.tree)))
        except SyntaxError:
            return set()

    def names_process(self, expression: ast.AST) -> bool:
        """Does `expression` use the name of the script or of the process, or something made from that?"""
        return _mentions(expression, {"__name__", *self._name_flags})

    def asks(self, expression: ast.AST) -> bool:
        """May the value of `expression` depend on which process this is?"""
        return _mentions(expression, _CALLS | self._flags) or any(map(_tells_process, ast.walk(expression)))

    def _find_guards(self) -> Iterator[tuple[ast.AST, range]]:
        for node in self.nodes:
            test = node.subject if isinstance(node, ast.Match) else getattr(node, "test", None)
            if isinstance(node, ast.Expr) and isinstance(node.value, ast.BoolOp):
                test = node.value.values[0]
            if test and self.asks(test):
                lines = lines_of(node)
                if isinstance(node, ast.If) and isinstance(node.body[-1], ast.Return):
                    around = (lines_of(each) for each in self.nodes if isinstance(each, FUNCTIONS))
                    lines = range(lines.start, min(each.stop for each in around if lines.start in each))
                yield node, lines

    @functools.cache  # noqa: B019
    def bound(self, *, under_guard: bool) -> set[str]:
        """Name the globals that the lines under the usual guard bind, or that any other line may."""
        guarded = [each for node in self.tree.body if is_usual_guard(node) for each in node.body]
        if under_guard:
            return set(_bindings(guarded))
        others = [
            each for node in self.tree.body for each in (node.orelse if is_usual_guard(node) else [node])
        ]
        names = set(_bindings(others))
        for node in self.nodes:
            if isinstance(node, ast.Global):
                names.update(node.names)
            elif isinstance(node, ast.ImportFrom) and node.names[0].name == "*":
                names.update(getattr(sys.modules.get(node.module or ""), "__dict__", ()))
        return names

    @functools.cached_property
    def only_called(self) -> set[str]:
        """Name the functions that the script calls, and never hands to anything, such as a pool."""
        called = {id(node.func) for node in self.nodes if isinstance(node, ast.Call)}
        handed = {node.id for node in self.nodes if isinstance(node, ast.Name) and id(node) not in called}
        plain = (node for node in self.tree.body if isinstance(node, FUNCTIONS) and not node.decorator_list)
        return {node.name for node in plain} - handed


def is_usual_guard(node: ast.AST) -> TypeGuard[ast.If]:
    tests = "__name__ == '__main__'", "'__main__' == __name__"
    return isinstance(node, ast.If) and ast.unparse(node.test) in tests


def lines_of(node: Any) -> range:
    return range(node.lineno, node.end_lineno + 1)


def _mentions(expression: ast.AST, names: Set[str]) -> bool:
    return any(
        getattr(node, "id", "") in names
        or getattr(node, "attr", "__name__") in names - {"__name__"}
        or (isinstance(node, ast.Constant) and node.value in _TEXTS)
        for node in ast.walk(expression)
    )


def compares_names(code: CodeType) -> bool:
    return any(type(each) is str and each in _TEXTS for each in code.co_consts)


def _tells_process(node: ast.AST) -> bool:
    """Is this part of a condition the module's name, or the call of a function that asks for it?"""
    called = look_up(dotted(node.func)) if isinstance(node, ast.Call) else None
    if type(called) is FunctionType:
        return compares_names(called.__code__) or not _CALLS.isdisjoint(called.__code__.co_names)
    return dotted(node) in (("__name__",), ("__spec__",))


def _bindings(nodes: Iterable[ast.AST]) -> Iterator[str]:
    """Yield the names that `nodes` bind in their own scope."""
    for node in nodes:
        if isinstance(node, (*FUNCTIONS, ast.ClassDef)):
            yield node.name
        elif isinstance(node, ast.alias):
            yield (node.asname or node.name).partition(".")[0]
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif not isinstance(node, (ast.Lambda, ast.comprehension)):
            yield from _bindings(ast.iter_child_nodes(node))
