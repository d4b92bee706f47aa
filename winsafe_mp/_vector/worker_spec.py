"""How a pool's workers are started, and what each is given to build its envs from."""

from __future__ import annotations

import os
import pickle
from collections.abc import Callable, Sequence
from typing import Any

from .._base.errors import FactoryError
from .._base.settings import settings
from .._pickling.definitions import global_names, is_scripts_definition
from .._pickling.factories import require_factories
from .._pickling.locate import locate
from .._pickling.main_globals import script_globals
from .._pickling.messages import dumps
from .._processes.context import get_context, make_process
from .._start.handover import Options
from .._start.sharing import as_if_starting, backend_for, for_start, fork_only_locks, sharing_of
from .._start.thread_cap import THREAD_VARIABLES
from .._state.checksums import take_checksums
from .._state.guard import NO_FILE, why_not_importable
from .._state.snapshot import Snapshot, take
from .control import NO_ENV
from .forkserver import ForkServer
from .worker import Inheritance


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
        asks_for_fork = method == "fork"
        method = method and context.get_start_method()  # On Windows, every method is a spawn.
        live: dict[int, Any] = {**dict(enumerate(factories)), NO_ENV: initializer}
        named = {index: (f"env_fns[{index}]", each) for index, each in enumerate(factories)}
        if initializer is not None:
            named[NO_ENV] = "initializer", initializer
        require_factories(list(named.values()))
        self._globals = {name: each for name, each in script_globals().items() if is_scripts_definition(each)}
        self._pickles: dict[int, bytes] = {}
        self.preparation, shared = b"", []
        if method != "fork":
            like_fork = settings.like_fork or asks_for_fork or why_not_importable() not in (None, NO_FILE)
            with as_if_starting():
                snapshot, state, self._pickles = take(
                    sharing_of(None),
                    lambda each: _pickle(each, named),
                    like_fork=like_fork,
                    for_envs=True,
                    import_main=import_main,
                )
            checksums = {} if like_fork else take_checksums()
            checksums.pop("__main__", None)  # What the factories name of it is sent.
            self.preparation = pickle.dumps((state, checksums, self._pickles.get(NO_ENV)))
            import_main, shared = snapshot.spawn_imports, snapshot.shared
        # Linux's plain `multiprocessing.Queue()` can be inherited only by a fork.
        self._method = method or ("fork" if fork_only_locks(shared) else "spawn")
        self._from_fork_server = method is None and self._method == "spawn"
        self._backend = backend_for(shared)
        self.inheritance = Inheritance(for_start(shared), live if self._method == "fork" else None)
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

    def factory(self, index: int) -> bytes | None:
        return self._pickles.get(index)

    def dumps(self, value: object, names: list[tuple[str, object]] | None = None) -> bytes:
        """Pickle a message for the workers."""
        return dumps(value, names, self._is_new)

    def _is_new(self, value: Any) -> bool:
        """Has the script defined this since the workers started, as a notebook's later cell may?"""
        if not is_scripts_definition(value):
            return False
        name = value.__qualname__.partition(".")[0]
        return self._globals.get(name) is not script_globals().get(name)


def _pickle(snapshot: Snapshot, named: dict[int, tuple[str, Any]]) -> dict[int, bytes]:
    # As in `[make_env] * 64`.
    distinct = {id(value): (name, value) for name, value in reversed(named.values())}
    roots, scope = list(reversed(distinct.values())), script_globals()
    for name, value in list(roots):  # What a factory names itself, it is all but sure to use.
        if is_scripts_definition(value) and hasattr(value, "__code__") and not snapshot.imports_script:
            used = [each for each in global_names(value.__code__) if each in scope]
            roots += ((f"{name}.<global {each!r}>", scope[each]) for each in used)
    found = locate(roots, "winsafe_mp", at_start=True, carried=snapshot.reducers)
    if faults := [each for each in found.faults if "an open file" not in each.problem]:
        raise FactoryError("pickle", faults)
    try:
        pickles = {key: snapshot.pickle_apart(value) for key, (_, value) in distinct.items()}
    except RecursionError as error:
        raise FactoryError("pickle", found.or_else(error)) from None
    return {index: pickles[id(value)] for index, (_, value) in named.items()}
