"""Import the module that defines a factory, without starting its training."""

from __future__ import annotations

import ast
import importlib.util
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

from .._base.own_code import is_own
from .statements import Selection, select


def module_name(path: Path) -> str:
    """Put the file's folder on `sys.path`, as running it would, and return the name that imports it."""
    sys.path.insert(0, str(path.parent))
    parts = [path.stem]
    for folder in path.parents:  # Inside a package, its relative imports must work.
        if not (folder / "__init__.py").is_file():
            sys.path.insert(1, str(folder))
            break
        parts.insert(0, folder.name)
    spec = importlib.util.find_spec(name := ".".join(parts))
    if not (spec and spec.origin and spec.has_location and path.samefile(spec.origin)):
        raise ImportError(f"the name {name!r} leads to {spec and spec.origin}; rename the file")
    return name


def load(name: str, wanted: str) -> tuple[ModuleType, Selection | None]:
    """Return the module, and which of its statements ran. There is no choice for an installed one."""
    spec = importlib.util.find_spec(name)
    if not spec or not isinstance(spec.loader, SourceFileLoader) or not is_own(name, spec.loader.path):
        return importlib.import_module(name), None
    path = Path(spec.loader.path)
    tree = ast.parse(path.read_bytes(), path)
    in_package = (path.parent / "__init__.py").is_file()
    selection = select(tree, wanted, is_library=in_package)
    if name in sys.modules or len(selection.everywhere) == len(tree.body):
        return importlib.import_module(name), selection
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    exec(_compile(selection.everywhere, module), vars(module))
    if spec.parent and spec.parent != name:
        setattr(sys.modules[spec.parent], name.rpartition(".")[2], module)
    return module, selection


def run_guarded_part(module: ModuleType, selection: Selection) -> None:
    exec(_compile(selection.under_guard, module), vars(module))


def load_in_worker(name: str, wanted: str) -> None:
    module, _ = load(name, wanted)
    for key, value in vars(module).items():  # An env's entry point may be "__main__:MyEnv".
        vars(sys.modules["__main__"]).setdefault(key, value)


def _compile(statements: list[ast.stmt], module: ModuleType) -> CodeType:
    return compile(ast.Module(statements, []), str(module.__file__), "exec", dont_inherit=True)
