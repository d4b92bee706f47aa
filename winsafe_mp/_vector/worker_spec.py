"""How a pool's workers are started, and what each is given to build its envs from."""

from __future__ import annotations

import contextlib
import os
import pickle
from collections.abc import Callable, Sequence
from typing import Any

from .._errors import FactoryError
from .._pickling.factories import require_factories
from .._pickling.locate import locate
from .._pickling.picklers import dumps_by_value
from .._processes import THREAD_VARIABLES, Options, backend_for, fork_only_locks, get_context, make_process
from .._processes.script import describe_script
from .control import NO_ENV
from .group import EnvWorker, WorkerGroup, name_envs
from .registry import pack_specs
from .worker import WorkerArguments, serve

__all__ = ["WorkerSpec"]


class WorkerSpec:
    """Refuses what cannot reach a worker before any process starts."""

    def __init__(
        self,
        factories: Sequence[Any],
        runner: Callable[[Any], object],
        method: str | None,
        initializer: Callable[[], object] | None,
        import_main: bool,
        concurrency: int | None,
    ) -> None:
        get_context(method)
        self._live: dict[int, Any] = {**dict(enumerate(factories)), NO_ENV: initializer}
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
        self.preparation = pickle.dumps(("prepare", script, specs, self._pickles.get(NO_ENV), runner))
        capped = not any(name in os.environ for name in THREAD_VARIABLES)
        self._options = Options(
            import_main=import_main, threads=1 if capped else None, awaited=True, stacks=True
        )
        self._permits = concurrency and get_context(method, backend=self._backend).BoundedSemaphore(
            concurrency
        )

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

    def process_for(self, group: WorkerGroup, worker: EnvWorker) -> Any:
        given = WorkerArguments(
            number=worker.number,
            workers=len(group.workers),
            envs=worker.envs,
            memory=group.memory,
            control=group.region,
            go=worker.go,
            done=worker.done,
            shared=self._shared,
            permits=self._permits,
            inherited=self._live if self._method == "fork" else None,
        )
        name = name_envs(worker.envs)
        options = self._options
        if self._from_fork_server and group.fork_server.ready(self._backend):
            options = options._replace(popen=group.fork_server.popen)
        return make_process(
            self._backend, self._method, options, target=serve, args=(given,), name=name, daemon=True
        )

    def building(self, envs: Sequence[int]) -> bytes:
        return pickle.dumps(("build", {index: self._pickles[index] for index in envs}))

    def return_permit(self) -> None:
        """Give back the permit of a worker that died in mid-step. Everyone else must be idle."""
        if self._permits:
            with contextlib.suppress(ValueError):  # It held none.
                self._permits.release()
