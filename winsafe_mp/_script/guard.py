"""Is this line under a main guard? And so: can a worker import the script, or would that start workers?"""

from __future__ import annotations

import ast
import functools
import importlib.util
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType, FunctionType
from typing import Any

__all__ = ["FUNCTIONS", "NO_FILE", "Script", "dotted", "look_up", "running_script", "why_not_importable"]

NO_FILE = "it has no file that a worker imports"
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)

# What code mentions when it asks which process it is in.
_TEXTS = frozenset({"__main__", "__mp_main__", "MainProcess"})
_CALLS = frozenset({"current_process", "parent_process", "getpid", "getppid"})
_OWN_PACKAGES = ("winsafe_mp", "multiprocessing", "multiprocess")


_unguarded: dict[str, str | None] = {}  # By the script's text. A start outside a guard settles it for good.


def why_not_importable() -> str | None:
    """Return the reason, where a worker that is started now by the stock spawn cannot get the script."""
    scope = vars(sys.modules["__main__"])
    module, path = getattr(scope.get("__spec__"), "name", ""), scope.get("__file__")
    if getattr(sys, "frozen", False):
        return None
    if module.rpartition(".")[2] == "__main__" or not (module or (path and os.path.isfile(path))):
        return NO_FILE
    script, frames = running_script(), _running_frames()
    if script is None or not frames or _unguarded.get(script.text):
        if not frames and "get_ipython" in scope:  # A notebook that has set `__file__`.
            return NO_FILE
        return _unguarded.get(script.text) if script else None
    # The main thread may have moved on from the statement that started another thread.
    from_thread = threading.current_thread() is not threading.main_thread()
    if not (script.is_guarded(frames) or (from_thread and (script.guards or script.text in _unguarded))):
        _unguarded[script.text] = f"its line {frames[0].f_lineno} starts a worker outside a main guard"
    return _unguarded.setdefault(script.text, None)


def running_script() -> Script | None:
    """Return the source of `__main__`, if it has one."""
    path = vars(sys.modules["__main__"]).get("__file__")
    running = next((frame.f_code for frame in _running_frames()), None)
    return _read(path, running) if isinstance(path, str) and not path.endswith(".pyc") else None


@functools.lru_cache(maxsize=8)
def _read(path: str, running: object) -> Script | None:
    """Once for each run: an editor's console runs the same file again after it is changed."""
    try:
        with open(path, "rb") as file:
            text = importlib.util.decode_source(file.read())
        return Script(ast.parse(text), text)
    except (OSError, SyntaxError, ValueError):  # Frozen, in a zip file, or changed since it started.
        return None


def _running_frames() -> list[FrameType]:
    """Return the main thread's stack, from the script's top level inwards.

    Further out there may be frames of a launcher, such as IDLE or pdb, that have the script's globals too.
    """
    is_main = threading.current_thread() is threading.main_thread()
    frame = sys._getframe(1) if is_main else sys._current_frames().get(threading.main_thread().ident or 0)
    scope, stack, outermost = vars(sys.modules["__main__"]), [], 0
    name = os.path.basename(str(scope.get("__file__"))).lower()
    while frame:
        # Not our own: a frame that holds itself keeps all its callers' variables until a collection.
        if frame.f_globals is not globals():
            stack.append(frame)
        code = frame.f_code
        if code.co_name == "<module>" and frame.f_globals is scope:
            outermost = len(stack) if os.path.basename(code.co_filename).lower() == name else outermost
        frame = frame.f_back
    return stack[:outermost][::-1]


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


class Script:
    """A parsed file.

    Attributes:
        guards: The statements that run lines, or not, depending on which process this is. With those lines.
    """

    def __init__(self, tree: ast.Module, text: str = "") -> None:
        self.tree, self.text, self.nodes = tree, text, list(ast.walk(tree))
        self._flags: set[str] = set()  # As in `is_main = __name__ == "__main__"`.
        for node in self.nodes:
            if isinstance(node, (ast.Assign, ast.AnnAssign)) and node.value and self._asks(node.value):
                self._flags.update(name for name, _ in _bindings([node]))
        self.guards = dict(self._find_guards())

    def _asks(self, expression: ast.AST) -> bool:
        """Does `expression` ask which process this is?"""
        return any(
            (getattr(node, "id", None) or getattr(node, "attr", None)) in _CALLS | self._flags
            or (isinstance(node, ast.Constant) and node.value in _TEXTS)
            for node in ast.walk(expression)
        )

    def _find_guards(self) -> Iterator[tuple[ast.AST, range]]:
        for node in self.nodes:
            test = node.subject if isinstance(node, ast.Match) else getattr(node, "test", None)
            if isinstance(node, ast.Expr) and isinstance(node.value, ast.BoolOp):
                test = node.value.values[0]
            if test and (
                self._asks(test) or any(map(_tells_process, ast.walk(test))) or _marks_environment(node)
            ):
                lines = _lines(node)
                if isinstance(node, ast.If) and isinstance(node.body[-1], ast.Return):
                    around = (_lines(each) for each in self.nodes if isinstance(each, FUNCTIONS))
                    lines = range(lines.start, min(each.stop for each in around if lines.start in each))
                yield node, lines

    def under_guard(self, line: int) -> bool:
        return any(line in lines for lines in self.guards.values())

    def is_guarded(self, frames: list[FrameType]) -> bool:
        """A library can hold the guard too, as Sacred's `automain` does."""
        return any(
            self.under_guard(frame.f_lineno)
            if frame.f_globals is frames[0].f_globals
            else _compares_names(frame.f_code)
            for frame in frames
            if str(frame.f_globals.get("__name__")).partition(".")[0] not in _OWN_PACKAGES
        )

    @functools.cache  # noqa: B019
    def bound(self, *, under_guard: bool) -> set[str]:
        """Name the globals that the top-level lines under a guard assign, or the other lines."""
        return {name for name, line in _bindings(self.tree.body) if self.under_guard(line) == under_guard}

    @functools.cached_property
    def only_called(self) -> set[str]:
        """Name the functions that the script calls, and never hands to anything, such as a pool."""
        called = {id(node.func) for node in self.nodes if isinstance(node, ast.Call)}
        handed = {node.id for node in self.nodes if isinstance(node, ast.Name) and id(node) not in called}
        plain = (node for node in self.tree.body if isinstance(node, FUNCTIONS) and not node.decorator_list)
        return {node.name for node in plain} - handed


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
