"""What a child that is not forked is sent: its share of the script, and its process object."""

from __future__ import annotations

import io
import operator
import re
import sys
from typing import Any

from ... import _log
from ..._pickling.call import Call
from ..._pickling.ladder import REFUSALS, pickled_by, take_back
from ..._settings import settings
from ..script.guard import NO_FILE, script_text, why_not_importable
from .backend import Backend
from .options import Options
from .start_methods import asks_for_fork

__all__ = ["build_payload"]


def build_payload(
    backend: Backend,
    process: Any,
    method: str,
    options: Options,
    preparation: dict[str, Any],
) -> bytes:
    """Return the pickle of `process`. The child applies `preparation`, which may be changed here, first."""
    try:
        if options.pickler or options.import_main is not None:  # The caller has seen to the script.
            imports = not why_not_importable() if options.import_main is None else options.import_main
            payload = options.pickler(process) if options.pickler else _dump(backend, process)[0]
        else:
            payload, imports = _with_script(backend, process)
    except Exception as error:
        pickler = "dill" if backend.pickler == "dill" else "winsafe_mp"
        backend.explain(error, _named_parts(process), pickler, at_start=True)
        raise
    if not imports:
        preparation.pop("init_main_from_name", None)
        preparation.pop("init_main_from_path", None)
        if method == "forkserver":  # The server would import it too.
            server = backend.module("forkserver")._forkserver
            server.set_forkserver_preload([each for each in server._preload_modules if each != "__main__"])
    return payload


def _with_script(backend: Backend, process: Any) -> tuple[bytes, bool]:
    """Return the payload, and whether the child imports the script."""
    restored = getattr(sys.modules.get("winsafe_mp._processes.script.restore"), "current", None)
    if settings.like_fork or asks_for_fork(backend, process) or (restored and restored.image.like_fork):
        return _like_fork(backend, process, as_spawn=False)
    is_ours = hasattr(process, "_winsafe_options")
    if reason := why_not_importable():
        _log.debug(f"a worker starts like a fork, without running the script again, because {reason}")
        # Without a file, a library's workers start under the stock spawn too.
        home = getattr(getattr(process, "_target", None) or type(process), "__module__", "__main__")
        return _like_fork(backend, process, as_spawn=is_ours or (reason == NO_FILE and home != "__main__"))
    descriptors = getattr(backend.context.get_spawning_popen(), "_fds", [])
    count, guarded = len(descriptors), _guarded_definitions(is_ours) if backend.pickler == "pickle" else set()
    try:
        payload, pickler = _dump(backend, _after_definitions(backend, process) if guarded else process)
        if not guarded or guarded.isdisjoint(map(id, pickled_by(pickler))):
            return payload, True
        take_back(pickler)
    except REFUSALS:
        if backend.pickler == "dill":
            raise
    del descriptors[count:]  # Or the second try would list them twice.
    return _like_fork(backend, process, as_spawn=is_ours)


def _dump(backend: Backend, value: object) -> tuple[bytes, Any]:
    file = io.BytesIO()
    pickler = backend.reduction.ForkingPickler(file)
    try:
        pickler.dump(value)
    except Exception:
        take_back(pickler)
        raise
    return file.getvalue(), pickler


def _guarded_definitions(is_ours: bool) -> set[int]:
    """Return the ids of the script's functions and classes that a guard defines."""
    text, scope = script_text() or "", vars(sys.modules["__main__"])
    names = [
        name
        for name, value in list(scope.items())
        if issubclass(type(value), (type, type(_dump)))
        and (value.__module__, value.__qualname__) == ("__main__", name)
        and re.search(rf"\n[ \t]+((async )?def {name}\b|class {name}\b|{name} *=)", text)
    ]
    if not names:  # As in most scripts, which are then not even parsed.
        return set()
    from ..script.source import parse

    source = parse(text)
    # With a stock process, a name that is defined twice means what the import makes it, as it always has.
    kept = set() if is_ours else source.bound_by_import
    return {id(scope[name]) for name in names if name in source.bound_under_guard - kept}


def _after_definitions(backend: Backend, process: Any) -> object:
    from ..script import plan, restore

    return _after(Call(restore.fill_main, plan.with_guarded_definitions(backend), []), process)


def _after(first: Call, value: object) -> Call:
    return Call(operator.getitem, (first, value), 1)


def _like_fork(backend: Backend, process: Any, *, as_spawn: bool) -> tuple[bytes, bool]:
    from ..script import plan, restore

    snapshot, image, number = plan.like_fork(backend, process, as_spawn)
    shared = snapshot.shared_objects()
    if backend.pickler == "dill":  # It takes more than we do, and its functions use the worker's `__main__`.
        return _dump(backend, _after(Call(restore.fill_main, image, shared), process))[0], snapshot.imports
    return _dump(backend, Call(restore.start, image, shared, number))[0], snapshot.imports


def _named_parts(process: Any) -> list[tuple[str, object]]:
    """Name what a process carries as its creator would."""
    from ..._pickling.locate import name_of

    state, kind = dict(vars(process)), type(process)
    target = state.pop("_target", None)
    parts = [
        (name_of(target), target),
        ("args", state.pop("_args", ())),
        ("kwargs", state.pop("_kwargs", {})),
    ]
    return [
        *parts,
        (kind.__name__, kind),
        *((f"{kind.__name__}.{name}", each) for name, each in state.items()),
    ]
