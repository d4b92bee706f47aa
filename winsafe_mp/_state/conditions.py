"""What stands between the top of a file and a line that is running: conditions, and `except` clauses."""

from __future__ import annotations

import ast
import os
import re
import sys
from collections.abc import Iterator
from types import FrameType, FunctionType, ModuleType
from typing import Any

from .._base.own_code import PLUMBING, is_own, is_own_frame, is_own_module
from .._base.stack import callers
from .source import FUNCTIONS, Script, dotted, lines_of, source_of

# These expressions have the same value in a worker as in its parent.
_THE_SAME = re.compile(
    r"len|int|float|str|bool|min|max|any|all|sum|abs|range|isinstance|__file__|os\.name|platform\.system"
    r"|sys\.(platform|version_info)|(\w+\.)*cpu_count|torch\.cuda\.(is_available|device_count)"
)
# A value that is compared by size, or unpacked as in `obs, done = step()`, is taken to be the same in a
# worker, unless it comes from one of these modules.
_ABOUT_PROCESS = re.compile(r"(os|sys|inspect|traceback|psutil|pathlib|Path|glob)\b")
_BY_SIZE = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)
_READERS = ("get", "lower", "startswith", "endswith")  # Methods of settings.
_VARIABLE = re.compile(
    r"(?:os\.)?(?:environ\.get|getenv)\('(\w+)'[^()]*\)|'(\w+)' (?:not )?in (?:os\.)?environ"
)
# An `except` for one of these is no main guard: it cannot hide the error of a start during an import.
_NO_GUARD = {
    "KeyboardInterrupt",
    "ImportError",
    "ValueError",
    "EOFError",
    "TimeoutError",
    "Empty",
    "WorkerDied",
}
_REPORT = re.compile(r"([\w.()]+\.)?(print\w*|exception|critical|error|warning|info|debug)\(")
_LOOPS: Any = (ast.For, ast.While)
_ANY_ERROR = {"Exception", "BaseException"}


def is_sure_to_fail(frame: FrameType) -> bool:
    """Would a worker that ran this frame's code get to the same line, and pass on the error raised there?"""
    scope, code = frame.f_globals, frame.f_code
    if not is_own_frame(frame):
        return True
    script = source_of(code)
    return bool(script and script.has(code) and not _Branches(script, scope).about_line(frame.f_lineno))


def handles_value_error() -> bool:
    """Would a caller go on after a `ValueError`? A launcher that catches all errors does not count."""
    is_nearest = True
    for frame in callers(skipping=PLUMBING):
        is_mine, code = is_own_frame(frame), frame.f_code
        if not (is_mine or is_nearest or "ValueError" in code.co_names):
            continue
        script = source_of(code)
        around = _scope_at(script, frame.f_lineno) if script else ()
        for each in (each for each in around if frame.f_lineno in _body_lines(each)):
            caught, goes_on = set(_survived(each)), is_nearest or (is_mine and not _only_reports(each))
            if "ValueError" in caught or (caught & _ANY_ERROR and goes_on):
                return True
        if is_mine and "ValueError" in code.co_names and not (script and script.has(code)):
            return True
        is_nearest = False
    return False


def _only_reports(node: ast.AST) -> bool:
    """Do its handlers only print or log the error, as one around `main()` does?"""
    handlers = (
        each
        for each in getattr(node, "handlers", ())
        if not each.type or "Exception" in ast.unparse(each.type)
    )
    lines = [ast.unparse(each) for handler in handlers for each in handler.body]
    return any(map(_REPORT.match, lines)) and all(each == "return" or _REPORT.match(each) for each in lines)


class _Branches:
    """Finds conditions that may differ in a worker. Each is taken to, unless it is known not to."""

    def __init__(self, script: Script, scope: dict[str, Any]) -> None:
        self._script, self._scope, self._seen = script, scope, set[object]()

    def about_line(self, line: int) -> bool:
        nodes = list(_scope_at(self._script, line))
        ended = [lines_of(each) for each in nodes if isinstance(each, _LOOPS) and each.end_lineno < line]
        deciding = {line}  # This line, and each earlier `return`, `break` or `continue` that can skip it.
        for node in nodes:
            is_jump = isinstance(node, (ast.Break, ast.Continue)) and not any(
                node.lineno in each for each in ended
            )
            if (is_jump or isinstance(node, ast.Return)) and node.lineno < line:
                deciding.add(node.lineno)
        for node in nodes:
            if isinstance(node, (ast.stmt, ast.IfExp, ast.BoolOp)) and not deciding.isdisjoint(
                lines_of(node)
            ):
                tests = node.values[:-1] if isinstance(node, ast.BoolOp) else _fields(node, "test", "subject")
                if (
                    any(self._about_value(each, node.lineno) for each in tests)
                    or any(map(self._script.names_process, _fields(node, "value", "iter")))
                    or set(_survived(node)) - _NO_GUARD
                ):
                    return True
        return False

    def _about_value(self, node: ast.AST, line: int, is_data: bool = False) -> bool:
        if self._script.asks(node):
            return True
        if found := _VARIABLE.fullmatch(text := ast.unparse(node)):
            return (found[1] or found[2]) in os.environ  # The program may have set it for its workers.
        if text == "sys.argv":  # The program may have changed it, and workers inherit the change.
            return sys.argv[1:] != sys.orig_argv[len(sys.orig_argv) - len(sys.argv) + 1 :]
        if _THE_SAME.fullmatch(text):
            return False
        if isinstance(node, ast.Name):
            return self._about_name(node.id, line, is_data)
        if isinstance(node, ast.Compare):
            is_data = all(isinstance(each, _BY_SIZE) for each in node.ops)
        if isinstance(node, ast.Call) and not is_data:
            called = ast.unparse(node.func)
            if not (_THE_SAME.fullmatch(called) or called.rpartition(".")[2] in _READERS):
                return True
        if isinstance(node, (ast.Attribute, ast.Subscript)) and isinstance(node.value, ast.Name):
            # A part of an object, as in `args.workers`, is a setting.
            owner = self._scope.get(node.value.id)
            if not isinstance(owner, (ModuleType, type(os.environ))):
                return False
            return _about_import(getattr(owner, "__name__", "os"), getattr(node, "attr", ""), is_data)
        return any(self._about_value(each, line, is_data) for each in ast.iter_child_nodes(node))

    def _about_name(self, name: str, line: int, is_data: bool) -> bool:
        """May `name` differ in a worker? Judge its bindings in `line`'s function, or at the top level."""
        if (name, line, is_data) in self._seen:
            return False
        self._seen.add((name, line, is_data))
        for nodes, last in (
            (_scope_at(self._script, line), line),
            (_own_nodes(self._script.tree), sys.maxsize),
        ):
            if found := [each for each in nodes if _binds(each, name) and each.lineno <= last]:
                return any(
                    self.about_line(each.lineno)
                    or any(
                        self._about_value(value, each.lineno, is_data or _unpacks(each))
                        for value in _fields(each, "value")
                    )
                    for each in found
                )
        for node in (each for each in self._script.nodes if isinstance(each, ast.ImportFrom)):
            if found := [each.name for each in node.names if (each.asname or each.name) == name]:
                return _about_import(node.module or "", found[0], is_data)
        return not is_data or _may_tell_process(self._scope.get(name))


def _may_tell_process(function: object) -> bool:
    if type(function) is not FunctionType or not is_own_module(function.__module__):
        return False
    return any(map(_ABOUT_PROCESS.match, function.__code__.co_names))


def _about_import(module: str, name: str, is_data: bool) -> bool:
    """May `module.name` differ in a worker? Not if the program's own module sets it once, to a literal."""
    if is_data:
        value = getattr(sys.modules.get(module), "__dict__", {}).get(name)
        return bool(_ABOUT_PROCESS.match(module)) or _may_tell_process(value)
    path = getattr(sys.modules.get(module), "__file__", None)
    script = source_of(None, path) if path and is_own(module, path) else None
    found = [each for each in script.nodes if _binds(each, name)] if script else []
    is_once = script and len(found) == 1 and found[0] in script.tree.body
    value = getattr(found[0], "value", None) if is_once else None
    return not (isinstance(value, ast.Constant) and value.value == getattr(sys.modules[module], name, None))


def _fields(node: ast.AST, *names: str) -> list[ast.AST]:
    return [each for name in names if (each := getattr(node, name, None))]


def _unpacks(node: ast.AST) -> bool:
    return isinstance(node, ast.Assign) and (type(node.targets[0]), type(node.value)) == (ast.Tuple, ast.Call)


def _binds(node: Any, name: str) -> bool:
    targets = [*getattr(node, "targets", ()), *_fields(node, "target")] if hasattr(node, "lineno") else []
    parts = (getattr(each, "elts", [each]) for each in targets)
    return (type(node) is ast.arg and node.arg == name) or any((name,) in map(dotted, each) for each in parts)


def _own_nodes(scope: ast.AST) -> Iterator[Any]:
    """Yield what is in `scope`, but not what is in its functions."""
    for node in ast.iter_child_nodes(scope):
        yield node
        yield from () if isinstance(node, FUNCTIONS) else _own_nodes(node)


def _scope_at(script: Script, line: int) -> Iterator[Any]:
    around = [each for each in script.nodes if isinstance(each, FUNCTIONS) and line in _body_lines(each)]
    return _own_nodes(around[-1] if around else script.tree)


def _body_lines(node: Any) -> range:
    is_block = isinstance(node, ast.stmt) and hasattr(node, "body")
    return range(node.body[0].lineno, node.body[-1].end_lineno + 1) if is_block else range(0)


def _survived(node: ast.AST) -> Iterator[str]:
    """Name the errors after which a `try` or a `with suppress(...)` lets the program go on."""
    kinds: list[Any] = []
    for handler in getattr(node, "handlers", ()):
        if not re.match(r"raise\b|(\w+\.)?(_?exit|quit)\(", ast.unparse(handler.body[-1])):
            kinds += getattr(handler.type, "elts", [handler.type or ast.Name("BaseException")])
    for call in (each.context_expr for each in getattr(node, "items", ())):
        kinds += call.args if isinstance(call, ast.Call) and dotted(call.func)[-1:] == ("suppress",) else ()
    return ((dotted(each) or ("Exception",))[-1] for each in kinds)
