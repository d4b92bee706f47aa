"""What a child that is not forked is sent: its process object, and its share of the program's state."""

from __future__ import annotations

import io
import operator
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from ... import _log
from ..._pickling import rebuild, views
from ..._pickling.messages import REFUSALS, by_value, may_go_by_value, pickled_by, take_back
from ..._pickling.parts import is_definition, is_scripts_definition
from ..._pickling.substitutes import Call
from ..._script import Purpose, differences
from ..._script.guard import NO_FILE, running_script, why_not_importable
from ..._script.own_code import MAIN, is_own_module, own_modules
from ..._settings import settings
from ..sharing import as_if_starting, for_start, sharing_of
from .backend import Backend
from .start_methods import asks_for_fork
from .starting import Options

__all__ = ["Payload", "build_payload", "dumps"]


class Payload(NamedTuple):
    data: bytes
    spawn_imports: bool  # Whether the stock spawn is to import the script.
    checksums: dict[str, differences.Checksums]  # For a plain spawn.


def build_payload(
    backend: Backend, process: Any, method: str, options: Options, preparation: dict[str, Any]
) -> Payload:
    """The child applies `preparation`, which may be changed here, first."""
    try:
        if options.pickler or options.import_main is not None:  # The caller has seen to the script.
            imports = not why_not_importable() if options.import_main is None else options.import_main
            data = options.pickler(process) if options.pickler else _Plain(backend, process).data
            payload = Payload(data, imports, {})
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
    reason = why_not_importable()
    if settings.like_fork or asks_for_fork(backend, process) or settings.started_like_fork:
        return _like_fork(backend, process)
    scope = rebuild.script_globals()
    defined = {id(each) for each in list(scope.values()) if is_scripts_definition(each)}
    # dill's messages bring the script's functions without their globals, and never ask `__main__`.
    if reason and (
        reason != NO_FILE or (defined and backend.pickler == "dill" and not scope.get("__spec__"))
    ):
        _log.debug(f"a worker starts like a fork, because the script cannot be imported: {reason}")
        return _like_fork(backend, process)
    lacking = defined if reason else _defined_under_guard(backend, process, defined)
    try:
        trial = _Plain(backend, process, is_trial=True)
    except (MemoryError, RecursionError):
        raise
    except Exception as error:
        if "SemLock created in a fork context" in str(error):  # It says what to do, and no start could help.
            raise
        _log.debug(f"a worker starts like a fork, because the stock start cannot pickle it: {error!r}")
        return _like_fork(backend, process)
    if lacking and backend.pickler != "dill" and not lacking.isdisjoint(map(id, pickled_by(trial.pickler))):
        trial.take_back()
        return _like_fork(backend, process)
    checksums = differences.checksums()
    if not (trial.skipped_tensors or lacking):
        return Payload(trial.data, not reason, checksums)
    trial.take_back()
    # A later message, such as a pool's task, may name one of those that are lacking.
    purpose = Purpose.LIKE_FORK_IF_ASKED if reason else Purpose.GUARDED_DEFINITIONS
    later = lacking and _snapshot(backend, purpose, None)[0]
    return Payload(_Plain(backend, Call(operator.getitem, (later, process), 1)).data, not reason, checksums)


def _defined_under_guard(backend: Backend, process: Any, defined: set[int]) -> set[int]:
    script = running_script()
    if script is None or backend.pickler == "dill":
        return set()
    # With a stock process, a name that is defined twice means what the import makes it, as it always has.
    kept = set() if hasattr(process, "_winsafe_options") else script.bound(under_guard=False)
    return defined & {
        id(rebuild.script_globals().get(name)) for name in script.bound(under_guard=True) - kept
    }


def _like_fork(backend: Backend, process: Any) -> Payload:
    if _is_plain_manager(backend, process):  # It gets the state only if it is sent an object of own code.
        state, spawn_imports = _snapshot(backend, Purpose.LIKE_FORK_IF_ASKED, None)
        from ..._script.restore import load_at_first_own_object

        depth = Call(sys.setrecursionlimit, sys.getrecursionlimit())
        when = Call(load_at_first_own_object, backend.reduction.ForkingPickler, {*MAIN, *own_modules()})
        return Payload(
            _Plain(backend, Call(operator.getitem, (state, when, depth, process), 3)).data, spawn_imports, {}
        )
    call, spawn_imports = _snapshot(backend, Purpose.LIKE_FORK, process)
    return Payload(_Plain(backend, call).data, spawn_imports, {})


def _is_plain_manager(backend: Backend, process: Any) -> bool:
    """Is this the server of a `Manager` that has nothing but the standard library's types?"""
    target = vars(process).get("_target")
    if backend.pickler == "dill" or getattr(target, "__qualname__", "") != "BaseManager._run_server":
        return False
    try:
        trial = _Plain(backend, process, is_trial=True)
    except REFUSALS:
        return False
    trial.take_back()
    homes = {each.__module__ for each in pickled_by(trial.pickler) if is_definition(each)}
    return not any(map(is_own_module, homes))


def _snapshot(backend: Backend, purpose: Purpose, process: Any) -> tuple[Call, bool]:
    from ..._script import restore, snapshot

    def add(taken: snapshot.Snapshot) -> None:
        if process is not None:  # Our own class shares tensors among its arguments, however it starts.
            is_ours = hasattr(process, "_winsafe_options") and not asks_for_fork(backend, process)
            taken.add_process(process, shares_tensors=is_ours and not settings.like_fork)

    with as_if_starting():
        taken, state, _ = snapshot.take(purpose, sharing_of(backend), add)
    return Call(restore.restore, state, for_start(taken.shared)), taken.spawn_imports


class _Plain:
    """Pickles as the stock start does, but for objects that it would spoil.

    Attributes:
        skipped_tensors: In a trial, tensors are left out. Pickling one moves it to shared memory, which
            would be wrong if the worker then started like a fork.
    """

    def __init__(self, backend: Backend, value: object, *, is_trial: bool = False) -> None:
        stock, skipped = backend.reduction.ForkingPickler, list[bool]()
        # The function below must not refer to `self`: that cycle would keep pickled pipe ends open.
        self.skipped_tensors = skipped

        def reducer_override(pickler: Any, each: Any) -> Any:
            if is_trial and views.is_storage(each) and not each.is_shared():
                skipped.append(True)
                return int, ()
            # Unpickling asks an empty instance for `__setstate__`, which such a class passes on for ever.
            forwards = (
                any("__getattr__" in vars(kind) for kind in type(each).__mro__)
                and rebuild.custom_pickling(type(each)) == []
            )
            if forwards and type(each) not in pickler.dispatch_table:
                return rebuild.copy_of_memory(each)
            return views.reduce_shared_view(each) or getattr(stock, "reducer_override", _never)(pickler, each)

        self._descriptors = getattr(backend.context.get_spawning_popen(), "_fds", [])
        self._count = len(self._descriptors)
        self.pickler = type("Pickler", (stock,), {"reducer_override": reducer_override})(file := io.BytesIO())
        try:
            self.pickler.dump(value)
        except Exception:
            self.take_back()
            raise
        self.data = file.getvalue()

    def take_back(self) -> None:
        """Undo the duplicates of pipes and the like, for a pickle that is not sent."""
        take_back(self.pickler)
        del self._descriptors[self._count :]


def _never(pickler: object, value: object) -> Any:
    return NotImplemented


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


# Let lambdas, closures and local classes through queues and pipes, and explain what still cannot go.

_SMALL = 2048  # A pickler that has written more has grown, and is not worth keeping.


def dumps(backend: Backend, stock: Callable[..., Any]) -> Callable[..., Any]:
    # Making a pickler takes longer than pickling a small message. Using one again pays for watching pipes.
    kind = backend.reduction.ForkingPickler
    stock_init = kind.__init__ if kind.__init__.__module__ == kind.__module__ else None
    idle: list[tuple[Any, io.BytesIO]] = []
    finalizing = sys.is_finalizing

    def with_pickle(cls: Any, obj: object, protocol: int | None = None) -> Any:
        if finalizing():  # A `__del__` may call this after Python has closed the idle files.
            return stock(cls, obj, protocol)
        is_plain = cls is kind and protocol is None and cls.__init__ is stock_init
        try:
            pickler, file = (idle if is_plain else []).pop()
            pickler.dispatch_table = cls._copyreg_dispatch_table | cls._extra_reducers
        except IndexError:
            pickler = cls(file := io.BytesIO(), protocol)
        try:
            pickler.dump(obj)
        except Exception as error:
            if not may_go_by_value(error, pickler, [("obj", obj)]):
                raise
        else:
            if not is_plain or file.tell() > _SMALL:
                return file.getbuffer()
            data = file.getvalue()
            file.truncate(file.seek(0))
            pickler.clear_memo()
            idle.append((pickler, file))
            return memoryview(data)
        return by_value(pickler, obj, protocol)

    def with_dill(cls: type, obj: object, *args: Any, **kwargs: Any) -> Any:
        try:
            return stock(cls, obj, *args, **kwargs)
        except Exception as error:
            backend.add_faults_to(error, [("obj", obj)], "dill", at_start=False)
            raise

    return with_dill if backend.pickler == "dill" else with_pickle
