"""In the parent: send a running worker a function or class that it asks for, with its globals."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import pickle
import sys
import threading
from types import SimpleNamespace
from typing import Any

from .._base import log
from .._base.backend import Backend
from .._crash import printing
from .._crash.report import Notice, Question, open_once
from .._pickling.definitions import is_scripts_definition
from .._pickling.main_globals import script_globals
from .._pickling.objects import is_flat
from .._pickling.substitutes import Call, StandIn
from .._state import checksums, differences
from .._state.guard import worker_lacks
from .._watch import popen
from .._watch.handover import Handover
from .sharing import as_if_starting, for_start, sharing_of
from .stock_pickle import StockPickle

_MOST_TRIES = 5  # Another thread may change a dictionary while it is pickled.


class _Snapshots:
    """The pickles of globals (snapshots) made for one worker or pool. Each refers to the earlier ones.

    A fork would have the values from the worker's start. So functions, classes and small values are kept
    from then. Keeping any other could cost memory or hold a pipe open, so it is read when first named,
    with a warning if it has changed.

    Attributes:
        taken: For each snapshot: its pickles, its shared objects, and the globals that have changed.
    """

    def __init__(self, backend: Backend, checksums: dict[str, Any], *, has_script: bool) -> None:
        self._backend, self.checksums, self._has_script = backend, checksums, has_script
        values = list(script_globals().items())
        self._first = {name: each for name, each in values if is_flat(each) or is_scripts_definition(each)}
        # Context variables and torch's grad mode are per thread, and another thread may do the pickling.
        self._context = contextvars.copy_context()
        self._with_grad = getattr(sys.modules.get("torch"), "is_grad_enabled", lambda: True)()
        self.lock, self.taken = threading.Lock(), list[tuple[object, list[object], list[str]]]()
        self._counts: dict[tuple[str, str], int] = {}  # By module and name: how many snapshots it needs.
        self._memo: pickle.Pickler | None = None

    @functools.cached_property
    def lacking(self) -> dict[int, str]:
        """Name, by their ids, the script's functions and classes that the workers are sure to lack."""
        return {
            id(each): name
            for name, each in self._first.items()
            if is_scripts_definition(each) and each.__qualname__ == name
            if not self._has_script or worker_lacks(each, even_if_defined_twice=False)
        }

    def count_for(self, name: str) -> int:
        """Take a snapshot of `name` unless there is one. Return how many a worker must load to have it."""
        if name and name not in self.checksums.get("", ()):
            if name in script_globals():  # The script may redefine it, and the worker would keep this one.
                raise LookupError(
                    "It was defined after the worker's start. Define it before the pool or Manager."
                )
        elif ("__main__", name) not in self._counts:
            for _ in range(_MOST_TRIES - 1):
                with contextlib.suppress(RuntimeError):
                    return self._context.run(self._take, name)
            return self._context.run(self._take, name)
        return self._counts.get(("__main__", name), 0)

    def _take(self, name: str) -> int:
        from .._state.snapshot import Request, take

        values = {
            key: each for key, each in (script_globals() | self._first).items() if key in self.checksums[""]
        }
        values = {key: each for key, each in values.items() if ("__main__", key) not in self._counts}
        with (
            as_if_starting(),
            contextlib.nullcontext() if self._with_grad else sys.modules["torch"].no_grad(),
        ):
            snapshot, state, _ = take(
                sharing_of(self._backend),
                lambda each: each.add_global(name),
                like_fork=not (self._has_script or self._memo),
                script="by spawn" if self._has_script else "impossible",
                request=Request(values, self._memo),
            )
        named = {*snapshot.named_globals(), ("__main__", name)} - self._counts.keys()
        named = {key for key in named if key[0] != "__main__" or key[1] in values}
        changed = checksums.changed_since(self.checksums, named, values)
        self.taken.append((state, snapshot.shared, changed))
        self._memo, self._counts = snapshot.sent, self._counts | dict.fromkeys(named, len(self.taken))
        return len(self.taken)


class Supplier:
    """Answers one worker's requests for globals. Call it after each read of its report, from any thread."""

    def __init__(self, start: Handover, checksums: dict[str, Any], *, has_script: bool) -> None:
        self._backend, self._worker, self._popen = start.backend, start.worker, start.popen
        self.snapshots, self._count = _Snapshots(start.backend, checksums, has_script=has_script), 1
        self._pipe_type = start.backend.connection._ConnectionBase
        # By the id of a pipe end in a snapshot: a duplicate, or None once the worker has been sent it.
        self._duplicates: dict[int, object] = {}
        printing.expect_requests()

    def __call__(self) -> None:
        report, snapshots = self._worker.report, self.snapshots
        if (Notice.REQUEST, self._count) in report.records and snapshots.lock.acquire(blocking=False):
            try:
                if snapshots is self.snapshots and (
                    request := report.records.get((Notice.REQUEST, self._count))
                ):
                    self._answer(*request)
                    self._count = report.count_up(Question.DELIVERY) + 1
                    printing.expect_requests()
            finally:
                snapshots.lock.release()

    def share(self, theirs: _Snapshots, *, in_any_case: bool) -> _Snapshots:
        """Use the snapshots of another worker of the pool, if that has started from the same globals."""
        if (mine := self.snapshots) is not theirs:
            with mine.lock:
                if not mine.taken and (in_any_case or mine.checksums == theirs.checksums):
                    self.snapshots = theirs
        return self.snapshots

    def keep_pipes_open(self) -> None:
        """Duplicate the pipes to send, as a fork would: the program may close them before the request."""
        pickler = self._backend.reduction.ForkingPickler
        for each in (each for _, shared, _ in self.snapshots.taken for each in shared):
            if id(each) not in self._duplicates and isinstance(each, self._pipe_type) and not each.closed:
                self._duplicates[id(each)] = pickler.loads(pickler.dumps(each))

    def _answer(self, name: str, loaded: int, path: str) -> None:
        try:
            count = self.snapshots.count_for(name)
            data = self._pickle(self.snapshots.taken[loaded:count])
        except Exception as error:
            data = pickle.dumps(f"The parent cannot send the script's {name!r} to this worker: {error}")
        try:
            with open(open_once(path), "wb") as file:
                file.write(data)
        except OSError as error:  # The worker has ended, or will find the file incomplete.
            log.warning(f"{self._worker.label()} cannot be sent the script's {name!r}: {error}")

    def _pickle(self, taken: list[tuple[object, list[object], list[str]]]) -> bytes:
        backend, worker = self._backend, self._worker
        start, outer = Handover(backend, worker), backend.context.get_spawning_popen()
        start.popen = self._popen
        if sys.platform != "win32":  # Only a start passes on descriptors, so the worker must fetch them.
            start.popen = SimpleNamespace(duplicate_for_child=int, DupFd=backend.resource_sharer.DupFd)
        backend.context.set_spawning_popen(start.popen)
        try:
            with start:
                data = StockPickle(
                    backend,
                    [(state, for_start(map(self._unless_closed, shared))) for state, shared, _ in taken],
                ).finish()
        finally:
            backend.context.set_spawning_popen(outer)
        worker.ends = [*worker.ends, *start.ends]
        popen.hand_ends(start.ends, worker)
        for name in (name for _, _, changed in taken for name in changed):
            log.tell_once(
                f"warning: a worker got {name!r} when it first needed it, and the program had changed it "
                f"since that worker's start. {differences.FIX}"
            )
        return data

    def _unless_closed(self, shared: Any) -> object:
        duplicate, self._duplicates[id(shared)] = self._duplicates.get(id(shared)), None
        try:
            sharing_of(self._backend).check(shared := duplicate or shared)
            if isinstance(shared, self._pipe_type):
                shared.fileno()
        except (ValueError, OSError):
            kind = type(shared).__name__
            return Call(StandIn, f"A worker used a {kind} that its parent had closed. {differences.FIX}")
        return shared
