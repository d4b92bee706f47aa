"""Decide whether a worker imports the script, and which of its globals are sent."""

from __future__ import annotations

import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from ... import _log
from ..._pickling.call import Call
from ..._pickling.names import MAIN, global_names, has_name, is_definition, is_library, is_scripts_definition
from ..._pickling.parts import ATOMS
from ..._settings import settings
from ..patches.backend import Backend
from . import restore
from .effects import OUTPUT, OVERWRITES, SET_UP, first_lines
from .env_ids import pack_env_ids
from .guard import NO_FILE, running_frames, script_text, why_not_importable
from .loggers import pack_loggers
from .restore import EVERYTHING, Image, Key, Unit
from .snapshot import Snapshot
from .source import Source, look_up, parse

__all__ = ["Start", "for_envs", "like_fork", "with_guarded_definitions"]

T = TypeVar("T")

_ATTRIBUTES = ("__file__", "__doc__", "__package__")


class Start:
    """What one worker, or all the workers of a vector env, get from the script.

    Attributes:
        imports: Whether the worker must import the script first, as a spawned one does.
        snapshot: Add to it what the worker is to run, then call `finish`.
    """

    def __init__(self, backend: Backend | None, imports: bool) -> None:
        self.imports = imports
        text = script_text()
        self._source = parse(text) if text else None
        source = self._source if imports else None
        self.snapshot = Snapshot(backend, source.bound_by_import - source.bound_under_guard if source else ())
        self._definitions = [(name,) for name in self.snapshot.definitions.values()]

    def finish(self, *, any_task: bool, is_like_fork: bool = True, all_at_once: bool = False) -> Image:
        """Add the globals, and return what `restore` takes.

        Args:
            any_task: Whether later messages may name the script's functions for the worker to run.
            is_like_fork: False for a plain spawn, where nothing changes until a message needs it.
            all_at_once: Whether those messages bring functions without asking `__main__`, as dill's do.
        """
        snapshot = self.snapshot
        # Under a main guard a vector env's workers get of other modules what the stock ones would.
        with_modules = is_like_fork and (any_task or settings.like_fork or not _can_import())
        at_start = self._assigned_in_modules() if with_modules else []
        calls = self._units_of(
            [*(pack_env_ids(snapshot) if is_like_fork else ()), *(pack_loggers() if with_modules else ())]
        )
        imports = self._imports_with_effects() if any_task else []
        snapshot.add_globals([*at_start, *imports, *(self._likely_tasks() if any_task else ())])
        if is_like_fork and self.imports:
            at_start += snapshot.slots  # The import has defined them, so nothing would ask.
        snapshot.thrifty = True
        snapshot.add_globals(self._definitions)
        calls += self._objects_of_modules() if with_modules else ()
        if any(EVERYTHING in unit.keys for unit in snapshot.units):
            snapshot.add_globals((name,) for name in snapshot.scope)
        at_start += [EVERYTHING] if all_at_once else imports if why_not_importable() != NO_FILE else []
        module = None if self.imports else _module_attributes()
        return Image(snapshot.units, snapshot.ordered_slots(), at_start, imports, calls, module, is_like_fork)

    def _units_of(self, calls: list[Call]) -> list[Unit]:
        units = []
        for call in calls:
            try:
                units.append(self.snapshot.copy_of(call))
            except Exception as error:
                _log.warning(f"the set-up of a logger stays in the parent: {error!r}")
        return units

    def _sources(self) -> list[Source]:
        cells = look_up(("_ih",))  # IPython's history.
        return [self._source] if self._source else [parse(each) for each in cells or ()]

    def _assigned_in_modules(self) -> list[Key]:
        """Return what the script has assigned in other modules, as in `config.GAMMA = 0.5`."""
        paths = (path for source in self._sources() for path in source.assigned_attributes)
        return [
            path
            for path in paths
            if isinstance(owner := look_up(path[:-1]), (type, types.ModuleType))
            and path[-1] in vars(owner)
            and getattr(owner, "__module__", owner.__name__) not in (*MAIN, "sys", "os")
        ]

    def _objects_of_modules(self) -> Iterator[Unit]:
        """After `from config import PARAMS`, the script and that module must go on sharing one object."""
        snapshot = self.snapshot
        own = [each for name, each in list(sys.modules.items()) if _is_own_module(name, each)]
        for name, value in snapshot.scope.items():
            holders = [each.__name__ for each in own if vars(each).get(name, own) is value]
            if holders and not (is_definition(value) or type(value) in (*ATOMS, tuple, types.ModuleType)):
                snapshot.add_globals([(name,)])
                if id(value) in snapshot.places:
                    yield snapshot.units[snapshot.add_value(Call(restore.rebind, holders, name, value))]

    def _imports_with_effects(self) -> list[Key]:
        """Return the program's own imports, and those that it never uses but for their effects."""
        used = {name for source in self._sources() for name in source.used}
        homes = {name: _module_of(value) for name, value in self.snapshot.scope.items()}
        return [
            (name,)
            for name, home in homes.items()
            if home not in MAIN and not (is_library(home) and name in used)
        ]

    def _likely_tasks(self) -> Iterable[Key]:
        if source := self._source:
            tasks = [key for key in self._definitions if key[0] in source.passed_around]
            return [*tasks, *((name,) for name in sorted(source.named_by_closures))]
        constants = [each for frame in running_frames()[:1] for each in frame.f_code.co_consts]
        lambdas = (each for each in constants if isinstance(each, types.CodeType))
        return [*self._definitions, *((name,) for code in lambdas for name in global_names(code))]


def _is_own_module(name: str, module: object) -> bool:
    return (
        type(module) is types.ModuleType
        and name not in MAIN
        and "__file__" in vars(module)
        and not is_library(name)
    )


def _module_of(value: Any) -> str:
    """Name the module that an `import` took `value` from, or `__main__`."""
    if issubclass(type(value), types.ModuleType):
        return str(value.__name__)
    return str(value.__module__) if is_definition(value) and has_name(value) else "__main__"


def _module_attributes() -> dict[str, object]:
    scope = vars(sys.modules["__main__"])
    return {name: scope[name] for name in _ATTRIBUTES if name in scope}


def _can_import() -> bool:
    """A worker that did not import the script does not let its own workers do so."""
    return not why_not_importable() and not (restore.current and restore.current.image.module is not None)


def _effects() -> dict[str, int] | None:
    """Return what importing the script would do. None if a worker cannot import it."""
    return first_lines(parse(script_text() or "")) if _can_import() else None


def like_fork(backend: Backend, process: Any, as_spawn: bool) -> tuple[Start, Image, int]:
    """Prepare a worker that sees the globals as they are now. The number is the unit of `process`.

    Args:
        as_spawn: Keep two things that a program which is spawned anyway may rely on. Tensors among the
            arguments become shared, and a global that cannot be sent is what the import makes it.
    """
    effects, is_dill = _effects(), backend.pickler == "dill"
    if is_dill:  # It pickles the process itself. The code is added only for the globals that it names.
        target = getattr(process, "_target", None)
        process = type(process), is_scripts_definition(target) and target
    # Importing is better at set-up, locks and files. But output would be repeated, and a file wiped.
    choices = [False]
    if effects is not None and OVERWRITES not in effects:
        choices = [False, True] if OUTPUT in effects and SET_UP not in effects else [True]
    for imports in choices:
        start = Start(backend, imports)
        start.snapshot.trusts_import = as_spawn
        number = start.snapshot.add_value(process, shares_tensors=as_spawn)
        image = start.finish(any_task=True, all_at_once=is_dill)
        if not (start.snapshot.asks_for_import or start.snapshot.has_lost):
            break
    return start, image, number


def with_guarded_definitions(backend: Backend) -> tuple[Start, Image]:
    """Prepare a plain spawned worker, which may be sent a function or class that its import leaves out."""
    start = Start(backend, imports=True)
    return start, start.finish(any_task=False, is_like_fork=False)


def for_envs(import_main: bool, add: Callable[[Snapshot], T]) -> tuple[Start, Image, T]:
    """Prepare the workers of a vector env, which import the script only if they must."""
    effects = _effects()
    choices = [False] if effects is None else [True] if import_main or SET_UP in effects else [False, True]
    if effects and SET_UP in effects and not import_main:
        _log.info(
            f"each env worker imports the script, because its line {effects[SET_UP]} may change other "
            "modules. Move that into the factory or initializer=, and the workers start faster."
        )
    for imports in choices:
        start = Start(None, imports)
        added = add(start.snapshot)
        image = start.finish(any_task=False)
        if not start.snapshot.asks_for_import:
            break
    return start, image, added
