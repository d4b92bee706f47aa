"""Run a script or a module in this process, as `python` would."""

from __future__ import annotations

import builtins
import io
import os
import pkgutil
import runpy
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import BuiltinImporter, SourceFileLoader, SourcelessFileLoader
from types import ModuleType, TracebackType

from .._base.stack import without_our_frames

_replaced: list[ModuleType] = []  # Keeps the launcher's `__main__` alive, since it is still running.


def run_script(path: str, arguments: Sequence[str]) -> None:
    """Run a source file, a compiled one, or a folder or zip file that has a `__main__.py`."""
    absolute = os.path.abspath(path) if os.name == "nt" else os.path.join(os.getcwd(), path)
    sys.argv[:] = [path, *arguments]
    main = _new_main()
    if pkgutil.get_importer(absolute) is not None:
        _put_first_on_path(absolute, always=True)
        _run(lambda: runpy._run_module_as_main("__main__", False))  # type: ignore[attr-defined]
        return
    _put_first_on_path(os.path.dirname(absolute if os.name == "nt" else os.path.realpath(absolute)))
    compiled = path.endswith(".pyc")
    loader = (SourcelessFileLoader if compiled else SourceFileLoader)("__main__", absolute)
    vars(main).update(__file__=absolute, __loader__=loader)
    if sys.version_info < (3, 15):
        vars(main)["__cached__"] = None

    def execute() -> None:
        if compiled:
            code = loader.get_code("__main__")
        else:
            with io.open_code(absolute) as file:
                code = compile(file.read(), absolute, "exec", dont_inherit=True)
        assert code is not None
        exec(code, vars(main))

    _run(execute)


def run_module(name: str, arguments: Sequence[str]) -> None:
    sys.argv[:] = ["-m", *arguments]
    _new_main()
    _put_first_on_path(os.getcwd())
    # What `python -m` calls. The public `run_module` would put `__main__` back before `atexit` hooks run.
    _run(lambda: runpy._run_module_as_main(name))  # type: ignore[attr-defined]


def _new_main() -> ModuleType:
    main = ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __loader__=BuiltinImporter)
    if sys.version_info < (3, 14):
        vars(main)["__annotations__"] = {}
    _replaced.append(sys.modules.pop("__main__"))
    sys.modules["__main__"] = main
    if "__mp_main__" in sys.modules:  # The name under which workers pickle the script's classes.
        sys.modules["__mp_main__"] = main
    return main


def _put_first_on_path(entry: str, *, always: bool = False) -> None:
    if not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
        sys.path[0] = entry  # In place of the launcher's folder.
    elif always:
        sys.path.insert(0, entry)


def _run(program: Callable[[], object]) -> None:
    """Let an exception end the interpreter in the usual way, but print it without the launcher's frames."""
    try:
        program()
    except SystemExit:
        raise
    except BaseException as error:
        frames, theirs = without_our_frames(error.__traceback__), sys.excepthook

        def once(kind: type[BaseException], value: BaseException, _: TracebackType | None) -> None:
            nonlocal frames
            sys.excepthook, sys.last_traceback = theirs, frames
            value.__traceback__, frames = frames, None
            theirs(kind, value, value.__traceback__)

        sys.excepthook = once
        raise
