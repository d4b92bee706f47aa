"""The allow-list: statements of a script that are known to have no effect.

A vector env's worker does without importing the script, and so without torch, if each top-level statement
only gives the script a global, since those are sent. `_check.allow_list` adds what `check` may run.
"""

from __future__ import annotations

import abc
import argparse
import ast
import dis
import enum
import importlib.util
import re
import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from .._base.own_code import MAIN, is_own_module, own_modules
from .._pickling.definitions import is_definition, mentioned_names
from .._pickling.objects import attributes_of
from .guard import main_stack
from .source import FUNCTIONS, Script, dotted, is_usual_guard, look_up

# Importing one of these changes nothing that an env sees. Nor does a top module of the standard library.
_WITHOUT_EFFECTS = {
    *("torch", "torchvision", "stable_baselines3", "sb3_contrib", "tensorboard", "tensorboardX", "wandb"),
    *("matplotlib", "seaborn", "pandas", "scipy", "sklearn", "tqdm", "optuna", "tyro", "winsafe_mp"),
}
# The full names of what may be called. The last line's calls have effects, but a worker inherits those.
PURE_CALLS = re.compile(
    r"builtins\.(bool|int|float|str|len|range|list|dict|tuple|set|frozenset|min|max|sum|sorted|round|abs)"
    r"|builtins\.(property|staticmethod|classmethod)|abc\.abstractmethod|enum\.(auto|unique)|math\.\w+"
    r"|dataclasses\.(dataclass|field)|collections\.namedtuple|typing\.\w+|re\.compile|logging\.getLogger"
    r"|functools\.(partial|wraps|cache|lru_cache|cached_property)|argparse\.\w+(\.\w+)?|pathlib\.(\w+\.)?Path"
    r"|os\.path\.(join|dirname|basename|abspath|realpath)|os\.(cpu_count|getenv|getcwd)|torch\.device"
    r"|numpy\.(array|asarray|zeros|ones|full|arange|linspace|u?int\d+|float\d+)|torch\.cuda\.is_available"
    r"|gymnasium\.spaces\.[\w.]+"
    r"|winsafe_mp\.(_install\.)?install|sys\.path\.(insert|append)|gymnasium\.(envs\.registration\.)?register"
)
_INNER = {property: "fget", staticmethod: "__func__", classmethod: "__func__"}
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
    """Name the modules with effects that the script imports outside its guard, or anywhere in it."""
    outside_guard = (each for node in script.tree.body for each in run_by_import(node))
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


def notebook_imports() -> list[str]:
    """Name the modules with effects that a `__main__` with no source has imported, as far as can be seen."""
    scope = vars(sys.modules["__main__"])
    named = {getattr(each, "__module__", None) for each in list(scope.values()) if is_definition(each)}
    named |= {each.__name__ for each in list(scope.values()) if type(each) is ModuleType}
    lines = (line for cell in scope.get("_ih", ()) for line in cell.splitlines() if "import " in line)
    named.update(word for line in lines for word in re.findall(r"[\w.]+", line))  # IPython's history.
    for frame in main_stack():
        if frame.f_globals is scope:
            named.update(
                each.argval for each in dis.get_instructions(frame.f_code) if each.opname == "IMPORT_NAME"
            )
    return with_effects([name for name in list(sys.modules) if name in named])


def with_effects(names: list[str]) -> list[str]:
    loaded = [name for name in dict.fromkeys(names) if name in sys.modules and name not in MAIN]
    # Keep the standard library's submodules: after `import xml.etree`, a mere `import xml` can use it.
    kept = (name for name in loaded if name not in sys.stdlib_module_names or is_own_module(name))
    return [name for name in kept if name.partition(".")[0] not in _WITHOUT_EFFECTS or is_own_module(name)]


def run_by_import(node: ast.AST) -> Iterator[ast.AST]:
    """Yield the parts of `node` that a worker's import would run."""
    if not (is_usual_guard(node) and not node.orelse):
        yield node
        for field, value in ast.iter_fields(node):
            if field != "body" or not isinstance(node, (*FUNCTIONS, ast.Lambda)):
                for each in value if isinstance(value, list) else [value]:
                    yield from run_by_import(each) if isinstance(each, ast.AST) else ()


def _is_allowed(statement: ast.stmt, script: Script) -> bool:
    for node in run_by_import(statement):
        if isinstance(node, (*FUNCTIONS, ast.ClassDef)):
            called = [each for each in node.decorator_list if not isinstance(each, ast.Call)]
            is_safe = all(_is_pure(each, script) or dotted(each)[-1:] == ("setter",) for each in called)
            is_safe &= not isinstance(node, ast.ClassDef) or _is_plain_class(look_up((node.name,)))
        elif isinstance(node, ast.If):  # Only running it tells which of its imports count.
            is_safe = node not in script.guards and not _imported_by(run_by_import(node))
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
    path, scope = dotted(called), vars(sys.modules["__main__"])
    if path and isinstance(scope.get(path[0]), argparse.ArgumentParser):
        return _is_made_by_a_call(path[0], script) and len(path) == 2
    return bool(PURE_CALLS.fullmatch(full_name(path, scope)))


def full_name(path: tuple[str, ...], scope: dict[str, Any]) -> str:
    """Say what a dotted name means in `scope`, whatever its first part was imported as."""
    if not path:
        return ""
    if (first := scope.get(path[0])) is None:
        start = f"builtins.{path[0]}"
    elif isinstance(first, ModuleType):
        start = "os.path" if first is sys.modules["os.path"] else first.__name__
    else:
        start = f"{getattr(first, '__module__', '')}.{getattr(first, '__name__', '')}"
    return ".".join((start, *path[1:]))


def _is_made_by_a_call(name: str, script: Script) -> bool:
    calls = (
        each for each in script.tree.body if isinstance(each, ast.Assign) and isinstance(each.value, ast.Call)
    )
    return any(dotted(each.targets[0]) == (name,) for each in calls)


def _is_plain_class(kind: object) -> bool:
    """Can defining `kind` go unnoticed? A metaclass, a base's hook or `__subclasses__` may see it."""
    if not isinstance(kind, type) or type(kind) not in (type, abc.ABCMeta, enum.EnumMeta):
        return False
    hooks = (vars(each).get("__init_subclass__") for each in kind.__mro__[1:-1])
    homes = {str(getattr(getattr(each, "__func__", each), "__module__", "typing")) for each in hooks if each}
    if not all(each == "typing" or each.startswith("winsafe_mp.") for each in homes):
        return False
    has_own_base = any(
        each.__module__ not in MAIN and is_own_module(each.__module__) for each in kind.__mro__
    )
    return not (
        has_own_base
        and any("__subclasses__" in mentioned_names(each) for each in own_codes(own_modules().values()))
    )


def own_codes(scopes: Iterable[dict[str, Any]]) -> Iterator[CodeType]:
    for scope in scopes:
        for value in list(scope.values()):
            for each in vars(value).values() if issubclass(type(value), type) else [value]:
                each = getattr(each, _INNER[type(each)]) if type(each) in _INNER else each
                for function in (each, attributes_of(each).get("__wrapped__")):
                    if type(function) is FunctionType and function.__globals__ is scope:
                        yield function.__code__
