"""In the parent: send a running worker a function or class that it asks for, with its globals."""

from __future__ import annotations

import contextlib
import contextvars
import json
import pickle
import sys
import threading
from types import SimpleNamespace

from ... import _log
from ..._pickling.parts import is_flat
from ..._pickling.rebuild import script_globals
from ..._script import differences
from ..crash import printing
from ..crash.report import News, Question, open_once
from ..sharing import as_if_starting, for_start, sharing_of
from . import queues
from .payload import StockPickle
from .starting import Start

__all__ = ["Supplier"]

_MOST_TRIES = 5  # The program runs on meanwhile, and may change a dictionary while it is pickled.


class Supplier:
    """Call it after each look at the worker's report, from any thread.

    A fork would have the values from the worker's start. Small ones are kept for that. Keeping any other
    could cost memory or keep a pipe open, so it is sent as it is now, and named if it has changed.
    """

    def __init__(
        self, start: Start, checksums: dict[str, differences.Checksums], *, has_script: bool
    ) -> None:
        self._backend, self._worker, self._popen = start.backend, start.worker, start.popen
        self._checksums, self._has_script = checksums, has_script
        self._first = {name: each for name, each in list(script_globals().items()) if is_flat(each)}
        # Each thread has its own of these two, and another thread may be the one that answers.
        self._context = contextvars.copy_context()
        self._with_grad = getattr(sys.modules.get("torch"), "is_grad_enabled", lambda: True)()
        self._lock, self._count = threading.Lock(), 1
        self._sent: pickle.Pickler | None = None
        self._sent_names: set[tuple[str, str]] = set()
        printing.expect_requests()

    def __call__(self) -> None:
        report = self._worker.report
        if (News.REQUEST, self._count) in report.records and self._lock.acquire(blocking=False):
            try:
                if request := report.records.get((News.REQUEST, self._count)):
                    self._answer(*json.loads(request))
                    self._count = report.count_up(Question.DELIVERY) + 1
                    printing.expect_requests()
            finally:
                self._lock.release()

    def _answer(self, name: str, is_first: bool, path: str) -> None:
        if is_first:
            self._sent, self._sent_names = None, set()
        data = pickle.dumps(None)
        for _ in range(_MOST_TRIES) if name in script_globals() or not name else ():
            try:
                data = self._context.run(self._pickle, name)
                break
            except Exception as error:
                data = pickle.dumps(f"The parent cannot send the script's {name!r} to this worker: {error!r}")
        try:
            with open(open_once(path), "wb") as file:
                file.write(data)
        except OSError as error:  # The worker has ended, or will find the file incomplete.
            _log.warning(f"{self._worker.label()} cannot be sent the script's {name!r}: {error}")

    def _pickle(self, name: str) -> bytes:
        from ..._script.snapshot import Request, take

        backend, worker, values = self._backend, self._worker, dict(script_globals())
        if is_old := name in self._checksums.get("", ()):  # Else it was defined after the worker's start.
            values = {
                key: self._first.get(key, values.get(key))
                for key in self._checksums[""]
                if key in values or key in self._first
            }
        values = {key: each for key, each in values.items() if ("__main__", key) not in self._sent_names}
        with as_if_starting(), contextlib.ExitStack() as stack:
            if not self._with_grad:
                stack.enter_context(sys.modules["torch"].no_grad())
            taken, state, _ = take(
                sharing_of(backend),
                lambda each: each.add_global(name),
                like_fork=not (self._has_script or self._sent),
                request=Request(values, self._sent, self._has_script),
            )
        start, outer = Start(backend, worker), backend.context.get_spawning_popen()
        start.popen = self._popen
        if sys.platform != "win32":  # There only a start can pass on descriptors, so the worker fetches them.
            start.popen = SimpleNamespace(
                duplicate_for_child=int, DupFd=backend.module("resource_sharer").DupFd
            )
        backend.context.set_spawning_popen(start.popen)
        try:
            with start:
                data = StockPickle(backend, (state, for_start(taken.shared))).finish()
        finally:
            backend.context.set_spawning_popen(outer)
        worker.ends = [*worker.ends, *start.ends]
        queues.hand_ends(start.ends, worker)
        named = set(taken.named_globals()) - self._sent_names
        self._sent, self._sent_names = taken.sent, self._sent_names | named
        for each in differences.changed_since(self._checksums, named, values) if is_old else ():
            _log.tell_once(
                f"warning: a worker got {each!r} when it first needed it, and the program had changed it "
                f"since that worker's start. {differences.FIX}"
            )
        return data
