"""Read the target of `winsafe-mp check`, and find the factories that it names."""

from __future__ import annotations

import ast
import functools
import importlib
import importlib.util
import os
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from .._base.errors import FactoryError, Fault
from .._crash.recorder import format_error
from .loading import load, load_in_worker, module_name, statements_of
from .statements import Statements

_FUNCTION = r"(?P<place>.+?):(?P<name>[^\W\d][\w.]*)\s*(?P<call>\(.*)?"
_ENV_ID = r"((?P<place>.+):)?(?P<id>[\w.-]+(/[\w.-]+)?)(?<!\.py)"
_FORMS = "Write file.py:factory, pkg.module:factory, \"file.py:factory('argument', 0)\" or an env's id."


class CheckTarget:
    """The factory that a command line names. Nothing is imported until `find` is called."""

    def __init__(self, text: str, arguments: Sequence[str]) -> None:
        self.text, self._arguments = text, arguments
        self.statements: Statements | None = None
        self.in_worker: Callable[[], None] | None = None  # Loads the same file in a worker.
        # Calls the target by its name in a worker, so that the target need not be pickled.
        self.by_name: Callable[[], object] | None = None

    def find(self, pickler: str) -> list[tuple[str, Any]]:
        """Return each factory with its name."""
        if match := re.fullmatch(_FUNCTION, self.text, re.DOTALL):
            return self._function(match["place"], match["name"], match["call"], pickler)
        if not (match := re.fullmatch(_ENV_ID, self.text)):
            raise self._error("names no factory.", _FORMS)
        if match["place"]:
            self._load(match["place"], "", pickler)
        package = next((each for each in ("gymnasium", "gym") if importlib.util.find_spec(each)), None)
        if package is None:
            raise self._error("is read as an env's id, but Gymnasium is not installed.", _FORMS)
        return [(match["id"], functools.partial(importlib.import_module(package).make, match["id"]))]

    def _function(self, place: str, name: str, call: str | None, pickler: str) -> list[tuple[str, Any]]:
        args, kwargs = self._literals(call or "()")
        module = self._load(place, name.partition(".")[0], pickler)
        if self.statements and self.statements.target_seems_to_train():
            fix = "Name the function that builds one env and returns it, such as make_env."
            raise self._error("starts the training, so it was not called.", fix)
        try:
            factory: Any = functools.reduce(getattr, name.split("."), module)
        except AttributeError:
            own = [
                key
                for key, each in vars(module).items()
                if getattr(each, "__module__", "") == module.__name__
            ]
            fix = f"Name something from its top level. It defines: {', '.join(own) or 'nothing'}."
            raise self._error(f"does not exist: {place} has no {name!r}.", fix) from None
        if call is None and isinstance(factory, (list, tuple)) and factory:
            return [(f"{name}[{index}]", each) for index, each in enumerate(factory)]
        self.by_name = functools.partial(_call_by_name, module.__name__, name, args, kwargs)
        if callable(factory) and (args or kwargs):
            return [(f"{name}{call}", functools.partial(factory, *args, **kwargs))]
        return [(name, factory)]

    def _literals(self, call: str) -> tuple[list[Any], dict[str, Any]]:
        try:
            node = ast.parse(f"f{call}", mode="eval").body
            if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
                named = {each.arg: ast.literal_eval(each.value) for each in node.keywords if each.arg}
                if len(named) == len(node.keywords):
                    return [ast.literal_eval(each) for each in node.args], named
        except (SyntaxError, ValueError, TypeError):
            pass  # The error below covers this too.
        fix = "A shell removes the outer quotes, so write: \"train.py:make_env('CartPole-v1', 0)\""
        raise self._error("has arguments that are not plain strings, numbers, lists or dicts.", fix)

    def _load(self, place: str, wanted: str, pickler: str) -> ModuleType:
        is_file = place.endswith(".py") or "/" in place or "\\" in place
        if is_file and not os.path.isfile(place):
            raise self._error(
                f"does not exist: there is no file {os.path.abspath(place)}.", "Check the path."
            )
        sys.argv[:] = [place, *self._arguments]
        sys.path.insert(0, os.getcwd())
        try:
            name = module_name(Path(place).resolve()) if is_file else place
            self.statements = statements_of(name, wanted)
            module = load(name, self.statements)
            if self.statements:
                self.statements.run_under_guard(vars(module))
        except SystemExit as error:
            fix = "If it needs arguments, give them after `--`: winsafe-mp check TARGET -- ARGUMENTS"
            raise self._error(f"exits while it is imported, with {error.code!r}.", fix) from None
        except Exception as error:
            fix = "Mend that error first: it comes from importing the file, before any worker starts."
            if isinstance(error, ModuleNotFoundError):
                fix = f"Install {error.name!r} into this Python, or run this from the folder that has it."
            raise self._error(f"cannot be imported: {error!r}", fix, format_error(error)) from None
        self.in_worker = functools.partial(load_in_worker, name, wanted)
        is_script = self.statements and (
            self.statements.seems_to_train() or (is_file and self.statements.is_guarded)
        )
        if is_script and pickler == "cloudpickle":
            import cloudpickle

            cloudpickle.register_pickle_by_value(module)  # As it would be when run as `__main__`.
        return module

    def _error(self, problem: str, fix: str, traceback: str = "") -> FactoryError:
        return FactoryError("import", [Fault(self.text, problem, fix)], traceback)


def _call_by_name(module: str, name: str, args: list[Any], kwargs: dict[str, Any]) -> object:
    function: Any = functools.reduce(getattr, name.split("."), sys.modules[module])
    return function(*args, **kwargs)
