"""In a worker: import the program's own code, ahead of the parent's state."""

from __future__ import annotations

import importlib.util
import os
import sys
import threading
from collections.abc import Callable, Iterable
from types import ModuleType

from .._base import log
from .._base.own_code import is_own_module
from .._base.this_process import this_process
from . import restore
from .read_only import ReadOnly
from .restore import namespace


def import_own_code(
    script: tuple[str, str, str] | None, imports: list[str], filled: dict[str, str | None], like_fork: bool
) -> None:
    """Import the script, given as its text, path and module name, and then `imports`.

    `filled` names the modules whose state follows, each with its file.
    With `like_fork` nothing outside this process changes meanwhile. An import that fails is then no error,
    since all that it would have defined is made from the parent's.
    """
    this_process.started_like_fork = like_fork
    restore.current.filling |= {
        name for name in filled if restore.current.is_starting or name not in sys.modules
    }
    if not like_fork:
        for name in imports:
            importlib.import_module(name)
        return
    put_back, threads = _save_inherited_settings(), set(threading.enumerate())
    restore.current.read_only = ReadOnly()

    def failing(names: Iterable[str]) -> dict[str, str]:
        return {name: error for name in names if (error := _attempt(_import, name, filled.get(name) or ""))}

    with restore.current.read_only:
        # The parent ran these lines in the folder that it started in, unless it had moved on by then.
        folder, first_folder = os.getcwd(), vars(sys.modules["multiprocessing.process"])["ORIGINAL_DIR"]
        _attempt(os.chdir, first_folder if restore.current.is_starting and first_folder else folder)
        failures = {"the script": _attempt(_run_script, *script)} if script else {}
        failed = failing(name for name in imports if restore.current.is_starting or name not in sys.modules)
        os.chdir(folder)
        # Try again: modules that import each other may load in only one order.
        while failed:
            count, failed = len(failed), failing(failed)
            if len(failed) == count:
                break
    put_back()
    for name, error in {**failures, **failed}.items():
        if error:
            log.tell_parent(
                f"a worker could not import {name} ({error}). It has the parent's functions and globals all "
                "the same, but not what that import changes inside installed libraries."
            )
    for thread in set(threading.enumerate()) - threads:
        if is_own_module(getattr(vars(thread).get("_target") or type(thread), "__module__", None)):
            log.tell_parent(
                f"each worker imports your code, and so starts the thread {thread.name!r} again. To start it "
                'once, move that under `if __name__ == "__main__":`.'
            )
    for name in filled:
        sys.modules.setdefault(name, ModuleType(name))
    if random := sys.modules.get("random"):
        random.seed()  # As after a fork.


def _save_inherited_settings() -> Callable[[], None]:
    """Return a function that undoes what an import does to the settings that a worker has inherited."""
    environment, folder, path, arguments = dict(os.environ), os.getcwd(), sys.path[:], sys.argv[:]

    def put_back() -> None:
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment.items() - os.environ.items())
        os.chdir(folder)
        sys.path[:], sys.argv[:] = path, arguments
        # Dropping a stream closes it, so keep these until `restore` drops them, where `ReadOnly` blocks that.
        restore.current.replaced += sys.stdout, sys.stderr

    return put_back


def _attempt(function: Callable[..., object], *arguments: str) -> str:
    try:
        function(*arguments)
    except (Exception, SystemExit) as error:
        return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
    return ""


def _import(name: str, path: str) -> None:
    try:
        importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        # The parent has loaded it by its path, or made it with no file.
        if path and (spec := importlib.util.spec_from_file_location(name, path)) and spec.loader:
            spec.loader.exec_module(sys.modules.setdefault(name, importlib.util.module_from_spec(spec)))


def _run_script(text: str, path: str, module: str) -> None:
    scope, spec = namespace("__main__"), importlib.util.find_spec(module) if module else None
    scope.update(__name__="__mp_main__", __file__=path, __spec__=spec, __package__=spec and spec.parent)
    this_process.lacks_script = False
    try:
        exec(compile(text, path, "exec", dont_inherit=True), scope)
    finally:
        scope["__name__"] = "__main__"
