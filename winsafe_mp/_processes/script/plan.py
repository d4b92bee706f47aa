"""Decide whether a worker imports the script, and which of its globals are sent."""

from __future__ import annotations

import sys
import types
from collections.abc import Callable
from typing import Any, TypeVar

from ... import _log
from ..._pickling.names import global_names, is_scripts_definition
from ..._settings import settings
from ..patches.backend import Backend
from . import modules, restore
from .effects import OUTPUT, OVERWRITES, SET_UP, first_lines
from .env_ids import pack_env_ids
from .guard import NO_FILE, running_frames, script_text, why_not_importable
from .loggers import pack_loggers
from .restore import EVERYTHING, Image, Key, Unit
from .snapshot import Snapshot
from .source import parse

__all__ = ["for_envs", "like_fork", "with_guarded_definitions"]

T = TypeVar("T")

_ATTRIBUTES = ("__file__", "__doc__", "__package__")


def _new_snapshot(backend: Backend | None, imports: bool) -> Snapshot:
    source = parse(script_text() or "")
    return Snapshot(backend, source.bound_by_import - source.bound_under_guard if imports else None)


def _finish(
    snapshot: Snapshot, at_start: list[Key], calls: list[Unit], *, is_like_fork: bool = True
) -> Image:
    """Add the rest of the script's definitions, which a message may yet name, as far as that is cheap."""
    snapshot.add_globals(at_start)
    if is_like_fork and snapshot.imports:
        at_start = [*at_start, *snapshot.slots]  # The import has defined them, so nothing would ask.
    snapshot.thrifty = True
    snapshot.add_globals((name,) for name in snapshot.definitions.values())
    if any(EVERYTHING in unit.keys for unit in snapshot.units):
        snapshot.add_globals((name,) for name in snapshot.scope)
    scope = vars(sys.modules["__main__"])
    module = None if snapshot.imports else {name: scope[name] for name in _ATTRIBUTES if name in scope}
    return Image(snapshot.units, snapshot.ordered_slots(), at_start, [], calls, module, is_like_fork)


def _finish_with_modules(snapshot: Snapshot, at_start: list[Key]) -> Image:
    calls = modules.units_of(snapshot, [*pack_env_ids(snapshot), *pack_loggers()])
    image = _finish(snapshot, [*at_start, *modules.assigned_attributes()], calls)
    calls += modules.objects_in_common(snapshot)
    return image._replace(slots=snapshot.ordered_slots())


def _likely_tasks(snapshot: Snapshot) -> list[Key]:
    """Return what a later message, such as a pool's task, may well bring up."""
    names = list(snapshot.definitions.values())
    if text := script_text():
        source = parse(text)
        names = [*(name for name in names if name in source.passed_around), *sorted(source.named_by_closures)]
    else:
        constants = (each for frame in running_frames()[:1] for each in frame.f_code.co_consts)
        names += (
            name for each in constants if isinstance(each, types.CodeType) for name in global_names(each)
        )
    return [(name,) for name in names]


def _can_import() -> bool:
    """A worker that did not import the script does not let its own workers do so."""
    return not why_not_importable() and not (restore.current and restore.current.image.module is not None)


def _effects() -> dict[str, int] | None:
    """Return what importing the script would do. None if a worker cannot import it."""
    return first_lines(parse(script_text() or "")) if _can_import() else None


def like_fork(backend: Backend, process: Any, as_spawn: bool) -> tuple[Snapshot, Image, int]:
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
        snapshot = _new_snapshot(backend, imports)
        snapshot.trusts_import = as_spawn
        number = snapshot.add_value(process, shares_tensors=as_spawn)
        imported = modules.imports_with_effects(snapshot)
        snapshot.add_globals([*imported, *_likely_tasks(snapshot)])
        # dill's messages bring functions without asking `__main__`.
        at_start = [EVERYTHING] if is_dill else [] if why_not_importable() == NO_FILE else imported
        image = _finish_with_modules(snapshot, at_start)._replace(with_code=imported)
        if not (snapshot.asks_for_import or snapshot.has_lost):
            break
    return snapshot, image, number


def with_guarded_definitions(backend: Backend) -> Image:
    """Prepare a plain spawned worker, which may be sent a function or class that its import leaves out."""
    return _finish(_new_snapshot(backend, imports=True), [], [], is_like_fork=False)


def for_envs(import_main: bool, add: Callable[[Snapshot], T]) -> tuple[Snapshot, Image, T]:
    """Prepare the workers of a vector env, which import the script only if they must."""
    effects = _effects()
    choices = [False] if effects is None else [True] if import_main or SET_UP in effects else [False, True]
    if effects and SET_UP in effects and not import_main:
        _log.info(
            f"each env worker imports the script, because its line {effects[SET_UP]} may change other "
            "modules. Move that into the factory or initializer=, and the workers start faster."
        )
    for imports in choices:
        snapshot = _new_snapshot(None, imports)
        added = add(snapshot)
        if effects is None or settings.like_fork:
            image = _finish_with_modules(snapshot, [])
        else:  # Other modules are as in a stock spawned worker.
            image = _finish(snapshot, [], modules.units_of(snapshot, pack_env_ids(snapshot)))
        if not snapshot.asks_for_import:
            break
    return snapshot, image, added
