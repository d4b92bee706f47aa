"""Load this package in a new interpreter, before its `sys.path` is restored."""

import os

__all__ = ["FIND_PACKAGE", "HOME"]

HOME = os.path.abspath(os.path.join(__file__, *[os.pardir] * 4))

# Source code that finds the package by its location, which it takes from a variable `home`.
FIND_PACKAGE = """\
import sys
if "winsafe_mp" not in sys.modules and not getattr(sys, "frozen", False):
    from importlib.machinery import PathFinder
    from importlib.util import module_from_spec
    spec = PathFinder.find_spec("winsafe_mp", [home])
    sys.modules["winsafe_mp"] = module_from_spec(spec)
    spec.loader.exec_module(sys.modules["winsafe_mp"])
"""
