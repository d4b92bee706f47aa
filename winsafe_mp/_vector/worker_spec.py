"""How a pool's workers are started, and what each is given to build its envs from."""

from __future__ import annotations

import os
import pickle
from collections.abc import Callable, Sequence
from typing import Any

from .._errors import FactoryError
from .._pickling.factories import require_factories
from .._pickling.ladder import dumps
from .._pickling.locate import locate
from .._pickling.names import global_names, is_scripts_definition
from .._pickling.rebuild import script_globals
from .._processes import THREAD_VARIABLES, Options, backend_for, fork_only_locks, get_context, make_process
from .._processes.script import Snapshot, Unit, for_envs
from .control import NO_ENV
from .forkserver import ForkServer
from .set_up import Inheritance

__all__ = ["WorkerSpec"]


class WorkerSpec:
    """Refuses what cannot reach a worker before any process starts."""

    def __init__(
        self,
        factories: Sequence[Any],
        method: str | None,
        initializer: Callable[[], object] | None,
        import_main: bool,
    ) -> None:
        context = get_context(method)
        method = method and context.get_start_method()  # On Windows, every method is a spawn.
        live: dict[int, Any] = {**dict(enumerate(factories)), NO_ENV: initializer}
        named = {index: (f"env_fns[{index}]", each) for index, each in enumerate(factories)}
        if initializer is not None:
            named[NO_ENV] = "initializer", initializer
        require_factories(list(named.values()))
        self._globals = {name: each for name, each in script_globals().items() if is_scripts_definition(each)}
        self._units: dict[int, Unit] = {}
        self.preparation, shared = b"", []
        if method != "fork":
            snapshot, image, self._units = for_envs(import_main, lambda each: _pickle(each, named))
            self.preparation = pickle.dumps((image, self._units.get(NO_ENV)))
            import_main, shared = snapshot.imports, snapshot.shared_objects()
        # Linux's plain `multiprocessing.Queue()` can be inherited only by a fork.
        self._method = method or ("fork" if fork_only_locks(shared) else "spawn")
        self._from_fork_server = method is None and self._method == "spawn"
        self._backend = backend_for(shared)
        self.inheritance = Inheritance(shared, live if self._method == "fork" else None)
        capped = not any(name in os.environ for name in THREAD_VARIABLES)
        self._options = Options(import_main=import_main, threads=1 if capped else None, awaited=True)
        self.context = get_context(self._method, backend=self._backend)

    def process(self, target: Callable[..., None], arguments: object, name: str, server: ForkServer) -> Any:
        """Return a process that calls `target(arguments)`. The arguments hold `inheritance`."""
        options = self._options
        if self._from_fork_server and server.ready(self._backend):
            options = options._replace(popen=server.popen)
        return make_process(
            self._backend, self._method, options, target=target, args=(arguments,), name=name, daemon=True
        )

    def factory(self, index: int) -> Unit | None:
        return self._units.get(index)

    def dumps(self, value: object, names: list[tuple[str, object]] | None = None) -> bytes:
        """Pickle a message for the workers."""
        return dumps(value, names, self._is_new)

    def _is_new(self, value: Any) -> bool:
        """Has the script defined this since the workers started, as a notebook's later cell may?"""
        if not is_scripts_definition(value):
            return False
        name = value.__qualname__.partition(".")[0]
        return self._globals.get(name) is not script_globals().get(name)


def _pickle(snapshot: Snapshot, named: dict[int, tuple[str, Any]]) -> dict[int, Unit]:
    units: dict[int, Unit] = {}  # By id: `[make_env] * 64` is pickled once.
    for value in {id(value): value for _, value in named.values()}.values():
        try:
            units[id(value)] = snapshot.copy_of(value)
        except Exception as error:
            found = locate(named.values(), "cloudpickle", at_start=True, carried=snapshot.reducers)
            raise FactoryError("pickle", found.or_else(error)) from None
    snapshot.add_globals()
    # What a factory names itself, it is all but sure to use.
    for name, value in named.values():
        used = (
            global_names(value.__code__)
            if is_scripts_definition(value) and hasattr(value, "__code__")
            else []
        )
        lost = [(f"{name}.<global {each!r}>", snapshot.scope[each]) for each in used if snapshot.lost(each)]
        if faults := locate(lost, "winsafe_mp", at_start=True, carried=snapshot.reducers).faults:
            raise FactoryError("pickle", faults)
    return {index: units[id(value)] for index, (_, value) in named.items()}
