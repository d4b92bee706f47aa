"""In a worker: import the program's own code, ahead of the parent's state."""

from __future__ import annotations

import importlib.util
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import NamedTuple

from .._base import log
from .._base.import_hook import add_hook, remove_hook, run_inside
from .._base.own_code import is_own_frame, is_own_module
from .._base.this_process import this_process
from . import restore
from .effects import ALL_THE_SAME, Stop
from .read_only import ReadOnly
from .restore import namespace


class Imports(NamedTuple):
    """What a worker imports.

    Attributes:
        script: Its text, its path and its module's name, if it is to be run.
        names: The modules to import after it.
        filled: The modules whose state follows, each with its file.
        loaded: The names of all the parent's modules.
        aliases: By a name that the program has put into `sys.modules`: the module's real name, or None.
    """

    script: tuple[str, str, str] | None
    names: list[str]
    filled: dict[str, str | None]
    loaded: list[str]
    aliases: dict[str, str | None]


def import_own_code(imports: Imports, like_fork: bool) -> None:
    """With `like_fork` nothing outside this process changes meanwhile.

    An import that fails is then no error, since all that it would have defined is made from the parent's.
    """
    this_process.started_like_fork = like_fork
    this_process.takes_part_in_fork |= like_fork
    is_starting = restore.current.is_starting
    restore.current.filling |= {name for name in imports.filled if is_starting or name not in sys.modules}
    if not like_fork:
        for name in imports.names:
            importlib.import_module(name)
        return
    put_back, threads = _save_inherited_settings(), set(threading.enumerate())
    restore.current.read_only = ReadOnly(imports.filled)
    with restore.current.read_only:
        problems = _Importer(imports).run(is_starting)
    put_back()
    for problem in problems:
        log.tell_parent(problem)
    for thread in set(threading.enumerate()) - threads:
        if is_own_module(getattr(vars(thread).get("_target") or type(thread), "__module__", None)):
            log.tell_parent(
                f"each worker imports your code, and so starts the thread {thread.name!r} again. To start it "
                'once, move that under `if __name__ == "__main__":`.'
            )
    for name in imports.filled:
        if name not in sys.modules:
            sys.modules[name] = ModuleType(name)
        parent, _, last = name.rpartition(".")
        if parent in imports.filled:
            vars(sys.modules.setdefault(parent, ModuleType(parent))).setdefault(last, sys.modules[name])
    _set_aliases(imports.aliases)
    if random := sys.modules.get("random"):
        random.seed()  # As after a fork.


class _Importer:
    """Runs the imports. One that stops or fails ends only its own module."""

    def __init__(self, imports: Imports) -> None:
        self._imports = imports
        self._stops: list[str] = []
        self._named_by_unfinished: set[str] = set()

    def run(self, is_starting: bool) -> list[str]:
        """Return the warnings."""
        script, names, filled, loaded, aliases = self._imports
        # The parent ran these lines in the folder that it started in, unless it had moved on by then.
        folder, first_folder = os.getcwd(), vars(sys.modules["multiprocessing.process"])["ORIGINAL_DIR"]
        self._attempt(os.chdir, first_folder if is_starting and first_folder else folder)
        add_hook(self._watch, filled.__contains__)
        self._failing(real for real in aliases.values() if real and real not in filled)
        _set_aliases(aliases)
        failures = {"the script": self._attempt(_run_script, *script)} if script else {}
        failed = self._failing(name for name in names if is_starting or name not in sys.modules)
        os.chdir(folder)
        while failed:  # Try again: modules that import each other may load in only one order.
            count, failed = len(failed), self._failing(failed)
            if len(failed) == count:
                break
        # What the lines that have not run would have imported.
        self._failing(name for name in loaded if name in self._named_by_unfinished and name not in filled)
        remove_hook(self._watch)
        return self._stops or [  # After a stop, others fail for lack of that module's globals.
            f"a worker could not import {name} ({error}). {ALL_THE_SAME} that import changes inside "
            "installed libraries."
            for name, error in (failures | failed).items()
            if error
        ]

    def _failing(self, names: Iterable[str]) -> dict[str, str]:
        paths = self._imports.filled
        return {
            name: error for name in names if (error := self._attempt(_import, name, paths.get(name) or ""))
        }

    def _attempt(self, function: Callable[..., object], *arguments: str) -> str:
        try:
            with self._until_stopped():
                function(*arguments)
        except (Exception, SystemExit) as error:
            return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
        return ""

    def _watch(self, name: str, spec: ModuleSpec | None) -> None:
        if spec:
            run_inside(spec, lambda module: self._until_stopped())

    @contextmanager
    def _until_stopped(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            steps = traceback.walk_tb(error.__traceback__)
            lines = [(frame.f_code, line) for frame, line in steps if is_own_frame(frame)]
            self._named_by_unfinished.update(name for code, _ in lines for name in code.co_names)
            if not isinstance(error, Stop):
                raise
            for code, line in lines[:1]:
                self._stops.append(
                    f"a worker's import of {code.co_filename} stopped at line {line}, which would {error} "
                    f"again. {ALL_THE_SAME} the later lines change inside installed libraries."
                )


def _set_aliases(aliases: dict[str, str | None]) -> None:
    for alias, real in aliases.items():
        if real is None or real in sys.modules:
            sys.modules[alias] = real and sys.modules[real]  # type: ignore[assignment]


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
