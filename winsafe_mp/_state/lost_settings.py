"""In a worker that starts like a fork: find a setting of an installed package that only the parent has.

Most state that differs is no setting. A cache, a counter or a table that is loaded on demand is changed by
the very code that the worker runs. A time or a process id that the import stored is changed by no code at
all. A setting is read by the worker's code, and changed by code that only the parent has run.
"""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from importlib.machinery import SourceFileLoader
from types import FunctionType
from typing import Any

from .._base import log
from .._base.backend import loaded_backends
from .._base.errors import SettingsLost
from .._base.import_hook import when_imported
from .._base.own_code import MAIN, is_own_module, namespace_of, own_modules
from .._base.patching import replace
from .._base.settings import settings
from .._base.this_process import this_process
from .._pickling.arrivals import before_each_name
from .._pickling.definitions import is_definition, mentioned_names
from .._pickling.objects import ATOMS
from . import packages
from .differences import comparison
from .packages import Checksums, Path
from .restore import namespace
from .uses import Reach
from .writes import writes_and_reads

_MOST_FOLLOWED = 20_000
_STARRED = 0x4 | 0x8  # The flags of code with `*args` or `**kwargs`.
_CALLED_BY_LIBRARIES = {"run", "reset", "step", "forward"}


def expect(parents: dict[str, Checksums], own_names: set[str]) -> None:
    """Have each process, task and env factory checked before it runs. `own_names` are those in own code."""
    comparison.check_libraries = _Check(parents, own_names)


class _Check:
    def __init__(self, parents: dict[str, Checksums], own_names: set[str]) -> None:
        self._parents, self._own_names = parents, own_names
        self._differing: dict[str, set[Path]] = {}  # By each module that has been compared.
        self._own = Reach(set(_CALLED_BY_LIBRARIES), names_of=mentioned_names, most=_MOST_FOLLOWED)
        self._worker = self._reach(_CALLED_BY_LIBRARIES)
        self._arrived: set[object] = set()  # What messages have named, and the classes of the envs made.
        self._is_listening = False
        self._lock = threading.RLock()

    def __call__(self, work: object) -> None:
        with self._lock:
            try:
                self._check(work)
            finally:
                self._own.forget_data()
                self._worker.forget_data()

    def _check(self, work: object) -> None:
        """Raise if `work` would run with a setting lost, or only warn if a flag has asked for this start."""
        named = self._own.add(work).attributes & self._parents.keys()
        packages.try_to_import(named)  # A function may import a package only as it runs.
        for module in self._parents.keys() & sys.modules.keys() - self._differing.keys():
            self._differing[module] = self._compare(module)
        if not any(self._differing.values()):
            return
        if not self._is_listening:
            self._is_listening = True
            for backend in (each for each in loaded_backends() if not each.uses_dill):
                before_each_name(backend, self._look_at_name)
            for library in ("gymnasium", "gym"):  # An env's id leads to no code until the env is made.
                when_imported(f"{library}.envs.registration", self._look_at_envs)
        self._worker.add(work, *map(sys.modules.get, named))
        for module, path in self._lost():
            package = module.partition(".")[0]
            text = (
                f"a worker uses the package {package!r}, but its {'.'.join((module, *path))} is not the "
                "parent's: it has what importing the package makes. To copy the package's state, use "
                f"`winsafe-mp run --own-package {package}` or winsafe_mp.install(own_packages=[{package!r}])."
            )
            # A table that the worker's code adds to as well may only be one that the parent has filled early.
            is_table = not path[1:] and isinstance(namespace(module).get(path[0]), (dict, list, set, deque))
            if not (settings.like_fork or (is_table and self._worker_changes(path))):
                raise SettingsLost(f"A{text[1:]} To go on without it, use --like-fork or like_fork=True.")
            if log.is_first_time(("lost setting", package)):
                log.tell_parent(text, key=package)

    def _look_at_name(self, module: str, name: str) -> None:
        if (module, name) not in self._arrived:
            if is_own_module(module):
                scope = namespace("__main__" if module in MAIN else module)
                self._check_inside_call(scope.get(name.partition(".")[0]))
            self._arrived.add((module, name))

    def _look_at_envs(self, registration: object) -> None:
        def change(stock: Callable[..., Any]) -> Callable[..., Any]:
            def make(*args: Any, **kwargs: Any) -> Any:
                env = stock(*args, **kwargs)
                if (kind := type(getattr(env, "unwrapped", env))) not in self._arrived:
                    self._check_inside_call(env)
                    self._arrived.add(kind)
                return env

            return make

        for name in vars(registration).keys() & {"make", "make_vec"}:
            replace(registration, name, change, aliased=True)

    def _check_inside_call(self, work: object) -> None:
        """Check `work` inside a call of the program's, which must not hide the failure and go on."""
        try:
            self(work)
        except SettingsLost as error:
            if not this_process.recorder:  # This is a child of an `os.fork()` in the worker.
                raise
            this_process.recorder.failing(error)
            for stream in filter(None, (sys.stdout, sys.stderr)):
                with contextlib.suppress(OSError, ValueError):  # It is closed.
                    stream.flush()
            os._exit(1)  # A `SystemExit` would end only this thread, or only an executor's task.

    def _worker_changes(self, path: Path) -> bool:
        return any(_changes(each, path) for each in self._worker.functions)

    def _compare(self, module: str) -> set[Path]:
        mine, theirs = packages.of_module(namespace_of(sys.modules[module])), self._parents[module]
        paths = {path for path, _ in mine.items() ^ theirs.items()}
        paths = {path for path in paths if not path[-1].lower().endswith(("cache", "memo"))}
        return {path for path in paths if not any(path[:end] in paths for end in range(1, len(path)))}

    def _reach(self, names: Iterable[str]) -> Reach:
        def is_followed(module: Any) -> bool:
            return module in self._parents or is_own_module(module)

        return Reach(set(names), is_followed, mentioned_names, _MOST_FOLLOWED)

    def _lost(self) -> Iterator[tuple[str, Path]]:
        read = [(module, path) for module, paths in self._differing.items() for path in sorted(paths)]
        if not (read := [each for each in read if self._is_read(*each)]):
            return
        own_names = self._own_names.union(*map(_top_level_names, own_modules().values()))
        roots = [*namespace("__main__").values(), *map(sys.modules.get, [*own_modules(), *own_names])]
        everywhere = self._reach(own_names).add(*roots).functions
        for module, path in read:
            if self._is_set_by_parent(module, path, own_names, everywhere):
                # A module that only the parent has imported may have added itself to a table.
                packages.try_to_import(
                    each for each in self._parents if each.partition(".")[0] == module.partition(".")[0]
                )
                self._differing[module] &= self._compare(module)
                if path in self._differing[module]:
                    yield module, path

    def _is_set_by_parent(
        self, module: str, path: Path, own_names: set[str], functions: list[FunctionType]
    ) -> bool:
        """`own_names` are in all of own code, and `functions` are what that may call."""
        if self._worker_changes(path):
            # It may only fall back on a default. Then own code has called what does nothing but set it.
            given = {each.__name__ for each in self._own.seen.values() if type(each) is FunctionType}
            called = own_names - self._own.attributes - given
            return any(
                each.__name__ in called and _changes(each, path) and _only_sets(each, path)
                for each in functions
            )
        if path[-1] in own_names and (path[1:] or own_names & {module, module.rpartition(".")[2]}):
            return True
        return any(_may_change(each, module, path) for each in functions if id(each) not in self._worker.seen)

    def _is_read(self, module: str, path: Path) -> bool:
        scope, reach = namespace_of(sys.modules[module]), self._worker
        if path[-1] not in reach.attributes and (path[1:] or id(scope.get(path[0])) not in reach.seen):
            return False
        return (
            id(scope.get(path[0])) in reach.seen
            or (id(sys.modules[module]) in reach.seen and path[0] in reach.attributes)
            or any(
                each.__globals__ is scope and path[0] in mentioned_names(each.__code__)
                for each in reach.functions
            )
        )


def _changes(function: FunctionType, path: Path) -> bool:
    if mentioned_names(function.__code__).isdisjoint(path):
        return False
    return not writes_and_reads(function.__code__)[0].isdisjoint([*path, *(f".{each}" for each in path[1:])])


def _only_sets(function: FunctionType, path: Path) -> bool:
    code = function.__code__
    has_parameters = code.co_argcount or code.co_kwonlyargcount or code.co_flags & _STARRED
    return bool(has_parameters) and path[-1] not in writes_and_reads(code)[1]


def _may_change(function: FunctionType, module: str, path: Path) -> bool:
    """Code of its module may also change it by a computed name, or a container through a local variable."""
    names, scope = mentioned_names(function.__code__), namespace_of(sys.modules[module])
    signs = {"setattr", "vars", "__dict__"} if path[1:] else {"globals"}
    if type(value := scope.get(path[0])) not in ATOMS and not is_definition(value):
        signs.add(path[-1])
    return (function.__globals__ is scope and not signs.isdisjoint(names)) or _changes(function, path)


def _top_level_names(scope: dict[str, Any]) -> set[str]:
    with contextlib.suppress(Exception):  # It has no file, or that has been edited.
        name = scope["__name__"]
        return mentioned_names(SourceFileLoader(name, scope["__file__"]).get_code(name))  # type: ignore[arg-type]
    return set()
