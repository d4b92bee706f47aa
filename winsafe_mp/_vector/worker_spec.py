"""How a pool's workers are started, and what each is given to build its envs from."""

from __future__ import annotations

import functools
import pickle
from collections.abc import Callable, Sequence
from typing import Any

from .._base.errors import FactoryError
from .._pickling.definitions import global_names, is_scripts_definition
from .._pickling.factories import require_factories
from .._pickling.locate import locate
from .._pickling.main_globals import script_globals
from .._pickling.messages import dumps
from .._pickling.paths import Search, variables
from .._processes.context import get_context, make_process
from .._start.parent import gather_facts, take_snapshot
from .._start.plan import make_plan
from .._start.sharing import backend_for, for_start, fork_only_locks
from .._state.checksums import take_checksums
from .._state.snapshot import Snapshot
from .control import NO_ENV
from .forkserver import ForkServer
from .worker import Inheritance


class WorkerSpec:
    """Pickles the env factories, and so refuses what cannot reach a worker before any process starts."""

    def __init__(
        self,
        factories: Sequence[Any],
        method: str | None,
        initializer: Callable[[], object] | None,
        import_main: bool,
    ) -> None:
        facts = gather_facts(
            method=get_context(method).get_start_method(),  # On Windows, every method is a spawn.
            role="envs",
            fork_is_asked=method == "fork",
            import_main=import_main,
            is_own_class=True,
            is_daemon=True,
        )
        named = {index: (f"env_fns[{index}]", each) for index, each in enumerate(factories)}
        if initializer is not None:
            named[NO_ENV] = "initializer", initializer
        require_factories(list(named.values()))
        self._globals = {name: each for name, each in script_globals().items() if is_scripts_definition(each)}
        self._pickles: dict[int, bytes] = {}
        self.preparation, shared = b"", list[object]()

        if (plan := make_plan(facts)).state == "by message":
            state, shared, self._pickles = take_snapshot(plan, None, lambda each: _pickle(each, named))
            checksums = {} if plan.like_fork else take_checksums()
            checksums.pop("__main__", None)  # The script's globals that the factories name are sent.
            self.preparation = pickle.dumps((state, checksums, self._pickles.get(NO_ENV)))
        if method is None and fork_only_locks(shared):  # As in Linux's plain `multiprocessing.Queue()`.
            facts = facts._replace(method="fork")
        self._facts, self._backend = facts, backend_for(shared)
        self._may_use_server = method is None and facts.method == "spawn"
        live = {**dict(enumerate(factories)), NO_ENV: initializer} if facts.method == "fork" else None
        self.inheritance = Inheritance(for_start(shared), live)
        self.context = get_context(facts.method, backend=self._backend)

    def process(self, target: Callable[..., None], arguments: object, name: str, server: ForkServer) -> Any:
        """Return a process that calls `target(arguments)`. The arguments hold `inheritance`."""
        facts = self._facts._replace(own_server=self._may_use_server and server.ready(self._backend))
        process = make_process(self._backend, facts, target=target, args=(arguments,), name=name)
        if facts.own_server:
            process._Popen = server.popen
        return process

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
    # Pickle a factory once even if it is given many times, as in `[make_env] * 64`.
    distinct = {id(value): (name, value) for name, value in reversed(named.values())}
    roots, scope = list(reversed(distinct.values())), script_globals()
    for name, value in list(roots):  # Check the globals that a factory names too: it will likely use them.
        if is_scripts_definition(value) and hasattr(value, "__code__") and not snapshot.imports_script:
            used = [each for each in global_names(value.__code__) if each in scope]
            roots += ((f"{name}.<global {each!r}>", scope[each]) for each in used)
    search = functools.partial(locate, roots, "winsafe_mp", at_start=True, carried=snapshot.reducers)
    found = search()
    if any("an open file" not in each.problem for each in found.faults):
        faults = search(known=Search(variables())).faults
        raise FactoryError("pickle", [each for each in faults if "an open file" not in each.problem])
    try:
        pickles = {key: snapshot.pickle_apart(value, name) for key, (name, value) in distinct.items()}
    except RecursionError as error:
        raise FactoryError("pickle", found.or_else(error)) from None
    return {index: pickles[id(value)] for index, (_, value) in named.items()}
