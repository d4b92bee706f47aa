"""What a child that is not forked is sent: its process object, and its share of the program's state."""

from __future__ import annotations

import io
import operator
import pickle
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from .._base import log
from .._base.backend import Backend
from .._base.own_code import is_own_module, own_modules
from .._base.settings import settings
from .._patches.start_methods import asks_for_fork
from .._pickling import rebuild, views
from .._pickling.messages import REFUSALS, by_value, may_go_by_value, take_back
from .._pickling.parts import is_definition, is_scripts_definition
from .._pickling.substitutes import Call
from .._state import differences
from .._state.guard import NO_FILE, why_not_importable, worker_lacks
from .asking import ask_at_first_own_object, asker
from .handover import Options
from .sharing import as_if_starting, for_start, sharing_of


class Payload(NamedTuple):
    data: bytes
    spawn_imports: bool  # Whether the stock spawn is to import the script.
    checksums: dict[str, differences.Checksums] | None = None  # For a worker that may ask for what it lacks.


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
    return Payload(stock.finish(), not reason, differences.checksums())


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
    return Payload(stock.finish(), False, {"": {name: {} for name in rebuild.script_globals()}})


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


class StockPickle:
    """Pickles once, as the stock start does, but for objects that it would spoil.

    Attributes:
        definitions: The functions and classes that it names.
    """

    def __init__(self, backend: Backend, value: object) -> None:
        stock = self._stock = backend.reduction.ForkingPickler
        # The function below must not refer to `self`: that cycle would keep pickled pipe ends open.
        definitions, storages = self.definitions, self._storages = list[Any](), list[object]()
        theirs, forwarding = getattr(stock, "reducer_override", _never), dict[int, bool]()

        def reducer_override(pickler: Any, each: Any) -> Any:
            if is_definition(each):
                definitions.append(each)
            elif views.is_storage(each) and not each.is_shared():
                storages.append(each)
                return _storage_at, (len(storages) - 1,)
            if id(kind := type(each)) not in forwarding:
                forwarding[id(kind)] = _forwards_attributes(kind) and kind not in pickler.dispatch_table
            if forwarding[id(kind)]:
                return rebuild.copy_of_memory(each)
            return views.reduce_shared_view(each) or theirs(pickler, each)

        self._descriptors = getattr(backend.context.get_spawning_popen(), "_fds", [])
        self._count, self._file = len(self._descriptors), io.BytesIO()
        self._pickler = type("Pickler", (stock,), {"reducer_override": reducer_override})(self._file)
        try:
            self._pickler.dump(value)
        except Exception:
            self.take_back()
            raise

    def finish(self) -> bytes:
        """Only now are tensors moved to shared memory, which would be wrong for a start like a fork."""
        data = self._file.getvalue()
        if self._storages:
            self._stock(file := io.BytesIO()).dump(Call(_load_with, self._storages, data))
            data = file.getvalue()
        self.definitions.clear()  # The class of the pickler keeps these lists until a garbage collection.
        self._storages.clear()
        return data

    def take_back(self) -> None:
        """Undo the duplicates of pipes and the like, for a pickle that is not sent."""
        take_back(self._pickler)
        del self._descriptors[self._count :]


def _forwards_attributes(kind: type) -> bool:
    """Unpickling asks an empty instance for `__setstate__`, which such a class may pass on for ever."""
    names = {name for each in kind.__mro__ if rebuild.is_written_in_python(each) for name in vars(each)}
    return "__getattr__" in names and "__new__" not in names and rebuild.custom_pickling(kind) == []


_storages: list[object] = []  # In a worker, while it unpickles its process.


def _load_with(storages: list[object], data: bytes) -> object:
    _storages[:] = storages
    try:
        return pickle.loads(data)
    finally:
        _storages.clear()


def _storage_at(index: int) -> object:
    return _storages[index]


def _never(pickler: object, value: object) -> Any:
    return NotImplemented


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
