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
from .._pickling.names import MAIN, is_definition
from .._pickling.picklers import dumps_by_value
from .._processes import THREAD_VARIABLES, Options, backend_for, fork_only_locks, get_context, make_process
from .._processes.script import describe_script
from .control import NO_ENV
from .forkserver import ForkServer
from .registry import pack_specs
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
        get_context(method)
        live: dict[int, Any] = {**dict(enumerate(factories)), NO_ENV: initializer}
        named = {index: (f"env_fns[{index}]", each) for index, each in enumerate(factories)}
        if initializer is not None:
            named[NO_ENV] = "initializer", initializer
        require_factories(list(named.values()))
        self._shared: list[object] = []
        self._pickles = dict.fromkeys(named, b"") if method == "fork" else self._pickle(named)
        specs = {} if method == "fork" else pack_specs(self._shared)
        self._from_fork_server = False
        if method is None:
            # Linux's plain `multiprocessing.Queue()` can be inherited only by a fork.
            method = "fork" if fork_only_locks(self._shared) else "spawn"
            self._from_fork_server = method == "spawn"
        self._method, self._backend = method, backend_for(self._shared)
        script = None if import_main or method == "fork" else describe_script()
        self.preparation = pickle.dumps((script, specs, self._pickles.get(NO_ENV)))
        self.inheritance = Inheritance(self._shared, live if method == "fork" else None)
        capped = not any(name in os.environ for name in THREAD_VARIABLES)
        self._options = Options(
            import_main=import_main, threads=1 if capped else None, awaited=True, stacks=True
        )
        self.context = get_context(method, backend=self._backend)

    def _pickle(self, named: dict[int, tuple[str, Any]]) -> dict[int, bytes]:
        pickles: dict[int, bytes] = {}  # By id: `[make_env] * 64` is pickled once.
        for _, value in named.values():
            if id(value) not in pickles:
                try:
                    pickles[id(value)] = dumps_by_value(value, shared=self._shared)
                except Exception as error:
                    faults = locate(named.values(), "cloudpickle", at_start=True).or_else(error)
                    raise FactoryError("pickle", faults) from None
        return {index: pickles[id(value)] for index, (_, value) in named.items()}

    def process(self, target: Callable[..., None], arguments: object, name: str, server: ForkServer) -> Any:
        """Return a process that calls `target(arguments)`. The arguments hold `inheritance`."""
        options = self._options
        if self._from_fork_server and server.ready(self._backend):
            options = options._replace(popen=server.popen)
        return make_process(
            self._backend, self._method, options, target=target, args=(arguments,), name=name, daemon=True
        )

    def factory(self, index: int) -> bytes:
        return self._pickles[index]

    def dumps(self, value: object, names: list[tuple[str, object]] | None = None) -> bytes:
        """Pickle a message for the workers."""
        return dumps(value, names, lambda each: is_definition(each) and each.__module__ in MAIN)
