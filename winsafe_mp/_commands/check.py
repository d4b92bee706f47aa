"""`winsafe-mp check`: find the factory that a target names, check it, and print the outcome."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import importlib
import json
import os
import re
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from .. import _log
from .._check.probe import check_named
from .._check.report import FactoryReport
from .._errors import FactoryError, Fault
from .._processes import format_error

__all__ = ["check_target"]


def check_target(target: str, pickler: str, timeout: float, as_json: bool) -> int:
    """Return the exit code: 0 if the factory works, else 1."""
    outcome: dict[str, Any] = {"target": target, "pickler": pickler}
    try:
        with contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout):
            reports = _check(target, pickler, timeout, as_json)
    except FactoryError as error:
        faults = [fault._asdict() for fault in error.faults]
        outcome.update(ok=False, stage=error.stage, path=error.path, faults=faults, traceback=error.traceback)
        text = outcome["message"] = str(error)
    else:
        outcome.update(ok=True, reports=[dataclasses.asdict(report) for report in reports])
        text = "\n\n".join(map(str, reports))
    print(json.dumps(outcome, indent=2) if as_json else _log.printable(text, sys.stdout))
    return 0 if outcome["ok"] else 1


def _check(target: str, pickler: str, timeout: float, quiet: bool) -> list[FactoryReport]:
    place, _, name = target.rpartition(":")
    if not place or not re.fullmatch(r"[^\W\d][\w.]*", name):
        raise _not_found(target, "names no factory.", "Write pkg.module:factory or file.py:factory.")
    module, script = _load(target, place, pickler)
    try:
        factory: Any = functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        own = [
            each
            for each, value in vars(module).items()
            if getattr(value, "__module__", "") == module.__name__
        ]
        fix = f"It must be defined outside the main guard. {place} defines: {', '.join(own) or 'nothing'}."
        raise _not_found(target, f"does not exist: {place} has no {name!r}.", fix) from None
    several = isinstance(factory, (list, tuple)) and factory
    named = (
        [(f"{name}[{index}]", each) for index, each in enumerate(factory)] if several else [(name, factory)]
    )
    reports = check_named(named, pickler, timeout, script, quiet)
    if not several and reports[0].result == "function":  # The usual `make_env()`, which returns the factory.
        return check_named([(f"{name}()", factory())], pickler, timeout, script, quiet)
    return reports


def _load(target: str, place: str, pickler: str) -> tuple[ModuleType, str | None]:
    """Import the target's module. Return it, and its name again if it is a script."""
    is_file = place.endswith(".py") or "/" in place or "\\" in place
    if is_file and not os.path.isfile(place):
        raise _not_found(
            target, f"does not exist: there is no file {os.path.abspath(place)}.", "Check the path."
        )
    sys.path.insert(0, os.getcwd())
    try:
        module = _import_file(Path(place).resolve()) if is_file else importlib.import_module(place)
    except (Exception, SystemExit) as error:
        fix = "Importing it must work, and must not start training: put that under a main guard."
        raise _not_found(target, f"cannot be imported: {error!r}", fix, format_error(error)) from None
    if not is_file or not re.search(rb"""(?m)^if\s+__name__\s*==\s*["']__main__""", Path(place).read_bytes()):
        return module, None
    if pickler == "cloudpickle":
        import cloudpickle

        cloudpickle.register_pickle_by_value(module)  # As it would be when run as `__main__`.
    return module, module.__name__


def _import_file(path: Path) -> ModuleType:
    sys.path.insert(0, str(path.parent))
    parts = [path.stem]
    for folder in path.parents:  # Inside a package, its relative imports must work.
        if not (folder / "__init__.py").is_file():
            sys.path.insert(1, str(folder))
            break
        parts.insert(0, folder.name)
    module = importlib.import_module(".".join(parts))
    if not path.samefile(getattr(module, "__file__", None) or os.curdir):
        raise ImportError(f"the name {module.__name__!r} is taken by {module!r}; rename the file")
    return module


def _not_found(target: str, problem: str, fix: str, traceback: str = "") -> FactoryError:
    return FactoryError("import", [Fault(target, problem, fix)], traceback)
