"""What is the program's own code?

It is the script, every module outside the standard library and the installed packages, and `own_packages`.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import sys
from types import FrameType, ModuleType
from typing import Any

from .settings import settings
from .stack import callers, module_of

MAIN = ("__main__", "__mp_main__")  # The script's name in the parent, and in a spawned worker.
PLUMBING = ("winsafe_mp", "multiprocessing", "multiprocess")
PACKAGE_FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep  # Of winsafe_mp.

# These may be loaded from anywhere: this package from a clone, and a debugger from its editor's folder.
_NEVER_OWN = ("winsafe_mp", "debugpy", "pydev", "_pydev", "sitecustomize", "usercustomize")
_STANDARD = os.path.normcase(os.path.dirname(os.path.abspath(getattr(os, "__file__", sys.prefix))) + os.sep)


def is_own(name: str, path: object) -> bool:
    """Is the module `name`, which has its file or folder at `path`, part of the program itself?"""
    packages = settings.own_packages
    if name in MAIN or (packages and any(f"{name}.".startswith(f"{each}.") for each in packages)):
        return True
    return isinstance(path, str) and _is_outside_libraries(name.partition(".")[0], path)


@functools.cache
def _is_outside_libraries(package: str, path: str) -> bool:
    if package == _NEVER_OWN[0] or package.startswith(_NEVER_OWN[1:]) or not os.path.isabs(path):
        return False
    path = os.path.normcase(path)
    is_installed = (
        not {"site-packages", "dist-packages"}.isdisjoint(path.split(os.sep)) or ".egg" + os.sep in path
    )
    # A program may well have a module of its own that is named `code` or `random`.
    is_standard = path.startswith(_STANDARD) or (
        package in sys.stdlib_module_names and not path.endswith(".py")
    )
    return not (is_installed or is_standard or getattr(sys, "frozen", False) or _has_record(package, path))


def _has_record(package: str, path: str) -> bool:
    """Has an installer listed the package in the folder that it is in, as `pip install --target` does?"""
    parts = path.split(os.sep)
    places = (at for at, each in enumerate(parts) if each.partition(".")[0] == os.path.normcase(package))
    return any(parts[at] in _recorded_in(os.sep.join(parts[:at]) + os.sep) for at in places)


@functools.cache
def _recorded_in(folder: str) -> set[str]:
    names = set[str]()
    with contextlib.suppress(OSError):  # It is inside a zip file.
        for each in (name for name in os.listdir(folder) if name.endswith(".dist-info")):
            with (
                contextlib.suppress(OSError),
                open(f"{folder}{each}/RECORD", encoding="utf-8", errors="replace") as file,
            ):
                names.update(os.path.normcase(line.partition(",")[0].partition("/")[0]) for line in file)
    return names


def namespace_of(module: object) -> dict[str, Any]:
    """Return the globals of a module. `vars()` would load a lazy one."""
    names: dict[str, Any] = object.__getattribute__(module, "__dict__")
    return names


def is_own_module(name: object) -> bool:
    """Is the loaded module `name` part of the program itself, and not of a library?"""
    module = sys.modules.get(name) if isinstance(name, str) else None
    if not issubclass(type(module), ModuleType):
        return name in MAIN
    names = namespace_of(module)
    folders = names.get("__path__") if getattr(names.get("__spec__"), "origin", "") is None else None
    return is_own(str(name), names.get("__file__") or next(iter(folders or ()), None))


def loaded_modules() -> dict[str, ModuleType]:
    return {name: each for name, each in list(sys.modules.items()) if issubclass(type(each), ModuleType)}


def own_modules() -> dict[str, dict[str, Any]]:
    """Return the globals of the own modules, in the order in which their imports ended.

    The script is left out, and so is native code.
    """
    main = sys.modules["__main__"]
    own = (
        (name, each)
        for name, each in loaded_modules().items()
        if each is not main and not name.startswith("winsafe_mp.") and is_own_module(name)
    )
    scopes = ((name, namespace_of(each)) for name, each in own)
    return {name: each for name, each in scopes if not str(each.get("__file__")).endswith((".so", ".pyd"))}


def is_called_by_own_code(*go_betweens: str) -> bool:
    """Is the nearest caller the program's own code, not counting this package and `go_betweens`?"""
    return any(map(is_own_frame, itertools.islice(callers(skipping=("winsafe_mp", *go_betweens)), 1)))


def is_own_frame(frame: FrameType) -> bool:
    return is_own(module_of(frame), frame.f_globals.get("__file__"))
