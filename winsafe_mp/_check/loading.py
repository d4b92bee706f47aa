"""Import the module that defines a factory, without starting its training."""

from __future__ import annotations

import ast
import importlib.util
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

from .._base.own_code import is_own
from .statements import Statements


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


def statements_of(name: str, wanted: str) -> Statements | None:
    """Return the top-level statements of the module `name`, or None if it is installed and imported whole."""
    spec = importlib.util.find_spec(name)
    if not spec or not isinstance(spec.loader, SourceFileLoader) or not is_own(name, spec.loader.path):
        return None
    path = Path(spec.loader.path)
    in_package = (path.parent / "__init__.py").is_file()
    return Statements(ast.parse(path.read_bytes(), path), str(path), wanted, in_package=in_package)


def load(name: str, statements: Statements | None) -> ModuleType:
    spec = importlib.util.find_spec(name)
    if not (spec and statements) or name in sys.modules:
        return importlib.import_module(name)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    statements.run(vars(module))
    if spec.parent and spec.parent != name:
        setattr(sys.modules[spec.parent], name.rpartition(".")[2], module)
    return module


def load_in_worker(name: str, wanted: str) -> None:
    for key, value in vars(load(name, statements_of(name, wanted))).items():
        vars(sys.modules["__main__"]).setdefault(key, value)  # An env's entry point may be "__main__:MyEnv".
