"""Load this package in a new interpreter, before its `sys.path` is restored."""

from __future__ import annotations

import os
import pickle
from collections.abc import Callable

from .._pickling.substitutes import Call

_HOME = os.path.abspath(os.path.join(__file__, *[os.pardir] * 3))


# Source code that finds the package by its location, which it takes from a variable `home`.
_FIND_PACKAGE = """\
import sys
if "winsafe_mp" not in sys.modules and not getattr(sys, "frozen", False):
    from importlib.machinery import PathFinder
    from importlib.util import module_from_spec
    spec = PathFinder.find_spec("winsafe_mp", [home])
    sys.modules["winsafe_mp"] = module_from_spec(spec)
    spec.loader.exec_module(sys.modules["winsafe_mp"])
"""


_CALL = f"""{_FIND_PACKAGE}
import pickle
from winsafe_mp._base.import_hook import load_package_quickly
load_package_quickly()
function, argument = pickle.loads(call)
function(argument, *plain)
"""


def program_with_package(code: str) -> str:
    """Return a program for `python -c` that loads this package, and then runs `code`."""
    return f"home = {_HOME!a}\n{_FIND_PACKAGE}{code}"


def call_in_new_interpreter(function: Callable[..., object], argument: object, *plain: object) -> Call:
    """Return what, when it is unpickled, loads this package and calls `function(argument, *plain)`.

    `plain` is unpickled first, so it must need nothing of the package.
    """
    return Call(exec, _CALL, {"home": _HOME, "call": pickle.dumps((function, argument)), "plain": plain})
