"""Can a vector env's worker do without importing the script, and so without torch?

Only if each top-level statement is known to do nothing but give the script a global, since those are sent.
"""

from __future__ import annotations

import abc
import argparse
import ast
import enum
import importlib.util
import re
import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from .._base.own_code import MAIN, is_own_module, own_modules
from .._pickling.definitions import mentioned_names
from .source import FUNCTIONS, Script, dotted, is_usual_guard, look_up

# Importing one of these changes nothing that an env sees. Nor does a top module of the standard library.
_WITHOUT_EFFECTS = {
    *("torch", "torchvision", "stable_baselines3", "sb3_contrib", "tensorboard", "tensorboardX", "wandb"),
    *("matplotlib", "seaborn", "pandas", "scipy", "sklearn", "tqdm", "optuna", "tyro", "winsafe_mp"),
}
# The full names of what may be called. A worker inherits the effects of those on the last line.
_PURE_CALLS = re.compile(
    r"builtins\.(bool|int|float|str|len|range|list|dict|tuple|set|frozenset|min|max|sum|sorted|round|abs)"
    r"|builtins\.(property|staticmethod|classmethod)|abc\.abstractmethod|enum\.(auto|unique)|math\.\w+"
    r"|dataclasses\.(dataclass|field)|collections\.namedtuple|typing\.\w+|re\.compile|logging\.getLogger"
    r"|functools\.(partial|wraps|cache|lru_cache|cached_property)|argparse\.\w+(\.\w+)?|pathlib\.(\w+\.)?Path"
    r"|os\.path\.(join|dirname|basename|abspath|realpath)|os\.(cpu_count|getenv|getcwd)|torch\.device"
    r"|numpy\.(array|asarray|zeros|ones|full|arange|linspace|u?int\d+|float\d+)|torch\.cuda\.is_available"
    r"|gymnasium\.spaces\.[\w.]+"
    r"|winsafe_mp\.(_install\.)?install|sys\.path\.(insert|append)|gymnasium\.(envs\.registration\.)?register"
)
_PLAIN_STATEMENTS = (
    ast.Import,
    ast.ImportFrom,
    ast.Pass,
    ast.Expr,
    ast.Assign,
    ast.AnnAssign,
    ast.Try,
)


def first_line_with_effects(script: Script) -> int | None:
    return next((node.lineno for node in script.tree.body if not _is_allowed(node, script)), None)


def imports_with_effects(script: Script, *, all_that_ran: bool) -> list[str]:
    """Name the modules that the script's top level imports outside its guard, or that any line has."""
    outside_guard = (each for node in script.tree.body for each in _run(node))
    return _imported_by(script.nodes if all_that_ran else outside_guard)


def _imported_by(nodes: Iterable[ast.AST]) -> list[str]:
    names: list[str] = []
    package = vars(sys.modules["__main__"]).get("__package__")
    for node in sorted(nodes, key=lambda each: getattr(each, "lineno", 0)):
        if isinstance(node, ast.Import):
            names += (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            home = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names += (home, *(f"{home}.{each.name}" for each in node.names))
    return with_effects(names)


def with_effects(names: list[str]) -> list[str]:
    loaded = [name for name in dict.fromkeys(names) if name in sys.modules and name not in MAIN]
    # After `import xml.etree`, any module that has only `import xml` can use it.
    kept = (name for name in loaded if name not in sys.stdlib_module_names or is_own_module(name))
    return [name for name in kept if name.partition(".")[0] not in _WITHOUT_EFFECTS or is_own_module(name)]


def _run(node: ast.AST) -> Iterator[ast.AST]:
    """Yield the parts of `node` that a worker's import would run."""
    if not (is_usual_guard(node) and not node.orelse):
        yield node
        for field, value in ast.iter_fields(node):
            if field != "body" or not isinstance(node, (*FUNCTIONS, ast.Lambda)):
                for each in value if isinstance(value, list) else [value]:
                    yield from _run(each) if isinstance(each, ast.AST) else ()


def _is_allowed(statement: ast.stmt, script: Script) -> bool:
    for node in _run(statement):
        if isinstance(node, (*FUNCTIONS, ast.ClassDef)):
            called = [each for each in node.decorator_list if not isinstance(each, ast.Call)]
            is_safe = all(_is_pure(each, script) or dotted(each)[-1:] == ("setter",) for each in called)
            is_safe &= not isinstance(node, ast.ClassDef) or _is_plain_class(look_up((node.name,)))
        elif isinstance(node, ast.If):  # Only running it tells which of its imports count.
            is_safe = node not in script.guards and not _imported_by(_run(node))
        elif isinstance(node, ast.stmt):
            is_safe = isinstance(node, _PLAIN_STATEMENTS) and node not in script.guards
        elif isinstance(node, (ast.Attribute, ast.Subscript)):
            is_safe = isinstance(node.ctx, ast.Load)
        else:
            is_safe = not isinstance(node, ast.Call) or _is_pure(node.func, script)
        if not is_safe:
            return False
    return True


def _is_pure(called: ast.expr, script: Script) -> bool:
    if not (path := dotted(called)):
        return False
    first: Any = look_up(path[:1])
    if first is None:
        start = f"builtins.{path[0]}"
    elif isinstance(first, ModuleType):
        start = "os.path" if first is sys.modules["os.path"] else first.__name__
    else:
        is_own_parser = isinstance(first, argparse.ArgumentParser) and _is_made_by_a_call(path[0], script)
        named = type(first) if is_own_parser else first
        start = f"{getattr(named, '__module__', '')}.{getattr(named, '__name__', '')}"
    return bool(_PURE_CALLS.fullmatch(".".join((start, *path[1:]))))


def _is_made_by_a_call(name: str, script: Script) -> bool:
    calls = (
        each for each in script.tree.body if isinstance(each, ast.Assign) and isinstance(each.value, ast.Call)
    )
    return any(dotted(each.targets[0]) == (name,) for each in calls)


def _is_plain_class(kind: object) -> bool:
    """A metaclass or a base can note each new class, and an own module can ask a base for its subclasses."""
    if not isinstance(kind, type) or type(kind) not in (type, abc.ABCMeta, enum.EnumMeta):
        return False
    hooks = (vars(each).get("__init_subclass__") for each in kind.__mro__[1:-1])
    homes = {str(getattr(getattr(each, "__func__", each), "__module__", "typing")) for each in hooks if each}
    if not all(each == "typing" or each.startswith("winsafe_mp.") for each in homes):
        return False
    has_own_base = any(
        each.__module__ not in MAIN and is_own_module(each.__module__) for each in kind.__mro__
    )
    return not (has_own_base and any("__subclasses__" in mentioned_names(each) for each in _own_codes()))


def _own_codes() -> Iterator[CodeType]:
    for scope in own_modules().values():
        for value in list(scope.values()):
            for each in vars(value).values() if issubclass(type(value), type) else [value]:
                each = each.__func__ if type(each) in (staticmethod, classmethod) else each
                yield from [each.__code__] if type(each) is FunctionType else ()
