"""What a child that is not forked is sent: its process object, and its share of the program's state."""

from __future__ import annotations

import operator
import sys
from typing import Any, NamedTuple

from .._base import log
from .._base.backend import Backend
from .._base.own_code import is_own_module, own_modules
from .._base.settings import settings
from .._patches.start_methods import asks_for_fork
from .._pickling import main_globals
from .._pickling.definitions import is_scripts_definition
from .._pickling.messages import REFUSALS
from .._pickling.substitutes import Call
from .._state import checksums
from .._state.checksums import take_checksums
from .._state.guard import NO_FILE, why_not_importable, worker_lacks
from .asking import ask_at_first_own_object, asker
from .handover import Options
from .sharing import as_if_starting, for_start, sharing_of
from .stock_pickle import StockPickle


class Payload(NamedTuple):
    data: bytes
    spawn_imports: bool  # Whether the stock spawn is to import the script.
    checksums: dict[str, checksums.Checksums] | None = None  # For a worker that may ask for what it lacks.


def build_payload(
    backend: Backend, process: Any, method: str, options: Options, preparation: dict[str, Any]
) -> Payload:
    """The child applies `preparation`, which may be changed here, first."""
    try:
        if options.pickler or options.import_main is not None:  # The caller has seen to the script.
            imports = not why_not_importable() if options.import_main is None else options.import_main
            data = options.pickler(process) if options.pickler else StockPickle(backend, process).finish()
            payload = Payload(data, imports)
        else:
            payload = _with_state(backend, process)
    except Exception as error:
        pickler = "dill" if backend.pickler == "dill" else "winsafe_mp"
        backend.add_faults_to(error, _named_parts(process), pickler, at_start=True)
        raise
    if not payload.spawn_imports:
        preparation.pop("init_main_from_name", None)
        preparation.pop("init_main_from_path", None)
        if method == "forkserver":  # The server would import it too.
            server = backend.module("forkserver")._forkserver
            server.set_forkserver_preload([each for each in server._preload_modules if each != "__main__"])
    return payload


def _with_state(backend: Backend, process: Any) -> Payload:
    """A start is like a fork only if that is asked for, or if the stock start is certain to fail."""
    asker.ask_for_state()
    reason = why_not_importable()
    asks = settings.like_fork or asks_for_fork(backend, process)
    if asks or settings.started_like_fork or reason not in (None, NO_FILE):
        return _plain_manager(backend, process) or _like_fork(backend, process, reason or "that is asked for")
    try:
        stock = StockPickle(backend, process)
    except (MemoryError, RecursionError):
        raise
    except Exception as error:
        if "SemLock created in a fork context" in str(error):  # It says what to do, and no start could help.
            raise
        return _like_fork(backend, process, f"the stock start cannot pickle it: {error!r}")
    is_ours = hasattr(process, "_winsafe_options")
    for each in filter(is_scripts_definition, stock.definitions if backend.pickler != "dill" else ()):
        if reason or worker_lacks(each, even_if_defined_twice=is_ours):
            stock.take_back()
            return _like_fork(backend, process, f"its import would not make {each.__qualname__}")
    return Payload(stock.finish(), not reason, take_checksums())


def _plain_manager(backend: Backend, process: Any) -> Payload | None:
    """The server of a `Manager` that has only the standard library's types needs no state at its start."""
    target = vars(process).get("_target")
    if backend.pickler == "dill" or getattr(target, "__qualname__", "") != "BaseManager._run_server":
        return None
    set_up = Call(ask_at_first_own_object, backend, set(own_modules()), sys.getrecursionlimit())
    try:
        stock = StockPickle(backend, Call(operator.getitem, (set_up, process), 1))
    except REFUSALS:
        return None
    if any(is_own_module(each.__module__) for each in stock.definitions):
        stock.take_back()
        return None
    return Payload(stock.finish(), False, {"": {name: {} for name in main_globals.script_globals()}})


def _like_fork(backend: Backend, process: Any, why: str) -> Payload:
    from .._state import restore, snapshot

    log.debug(f"a worker starts like a fork, because {why}")
    # Our own class shares tensors among its arguments, however it starts.
    shares = hasattr(process, "_winsafe_options") and not (
        asks_for_fork(backend, process) or settings.like_fork
    )
    with as_if_starting():
        taken, state, _ = snapshot.take(
            sharing_of(backend), lambda each: each.add_process(process, shares_tensors=shares), like_fork=True
        )
    call = Call(restore.restore, state, for_start(taken.shared))
    return Payload(StockPickle(backend, call).finish(), taken.spawn_imports)


def _named_parts(process: Any) -> list[tuple[str, object]]:
    """Name what a process carries as its creator would."""
    from .._pickling.locate import name_of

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
