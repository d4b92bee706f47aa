"""In a plain spawn: ask the parent for a function or class that a message names, and the import has not made.

The request goes through the worker's report, and the answer through a temporary file. `supplier` writes it.
"""

from __future__ import annotations

import functools
import io
import json
import os
import pickle
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from types import CodeType
from typing import Any

from .._base.backend import Backend
from .._base.machine import is_running
from .._base.patching import replace
from .._crash import recorder
from .._crash.report import News, Question, new_file, open_once
from .._pickling import main_globals
from .._pickling.definitions import assigned_globals, global_names
from .._state import differences

_UNPICKLING = {"load", "loads", "find_class"}


class _Asker:
    def __init__(self) -> None:
        self.is_waiting_for_state = False  # In a `Manager`'s server, until it needs the parent's state.
        self._lock, self._count, self._is_busy = threading.RLock(), 0, False
        self._loaded = 0  # How many of the parent's snapshots. Each can refer to the objects of the last.
        self.is_untouched = False  # This is a pool's worker that has run nothing since its import.

    def begin(self, backend: Backend) -> None:
        """Call this once the script has been imported, if it is."""
        main = vars(sys.modules["__main__"])
        if main["__name__"] == "__main__" and "__file__" not in main:  # These are of the worker's launcher.
            for name in ("main", "spawn_main", "__doc__", "__package__"):
                main.pop(name, None)
        main["__getattr__"] = functools.partial(self._look_up, main.get("__getattr__"))
        main["__getattr__"].__module__ = __name__
        main_globals.ask_parent = self._ask_if_known
        if backend.pickler == "dill":
            replace(sys.modules["dill"], "_dill._create_function", self._with_globals, aliased=True)

    def _look_up(self, theirs: Callable[[str], object] | None, name: str) -> object:
        """Serve as the `__getattr__` of `__main__`. Only pickle finds more than it would without us."""
        main, caller = vars(sys.modules["__main__"]), sys._getframe(1)
        if theirs:
            with suppress(AttributeError):
                return theirs(name)
        if caller.f_globals is vars(pickle) or not _UNPICKLING.isdisjoint(caller.f_code.co_names):
            self._ask(name)
        elif self._loaded:
            self._ask_if_known(name)
        if name not in main:
            raise AttributeError(f"module '__main__' has no attribute {name!r}")
        return main[name]

    def _with_globals(self, stock: Callable[..., Any]) -> Callable[..., Any]:
        """dill sends a function of the script by value, but not the globals that it names."""

        def create_function(code: CodeType, scope: Any, *rest: Any) -> Any:
            if scope is vars(sys.modules["__main__"]):
                for name in set(global_names(code)) - set(assigned_globals(code)):
                    self._ask_if_known(name)
            return stock(code, scope, *rest)

        return create_function

    def ask_for_state(self) -> None:
        if self.is_waiting_for_state:
            self._ask("")
            self.is_waiting_for_state = False

    def _ask_if_known(self, name: str) -> None:
        if name in differences.parents_names:
            self._ask(name)

    def _ask(self, name: str) -> None:
        with self._lock:
            me = recorder.current
            if not me or self._is_busy or name.startswith("__") or name in vars(sys.modules["__main__"]):
                return
            self._is_busy = True
            try:
                answer = pickle.loads(self._exchange(me, name))
                if isinstance(answer, str):
                    raise pickle.UnpicklingError(answer)
                for state, shared in answer:
                    from .._state.restore import restore_more

                    loaded, self._loaded = self._loaded, 0  # After an error, all must be loaded again.
                    stale = None if self.is_untouched else differences.replaceable()
                    restore_more(state, shared, stale, is_first=not loaded)
                    self._loaded = loaded + 1
            finally:
                self._is_busy = False

    def _exchange(self, me: recorder.Recorder, name: str) -> bytes:
        (descriptor, path), self._count = new_file(), self._count + 1
        with open(descriptor, "rb") as file:
            is_heard = me.say(News.REQUEST, json.dumps([name, self._loaded, path]), self._count)
            while me.report.counters()[Question.DELIVERY] < self._count:
                if not (is_heard and is_running(me.parent_pid)):
                    os.close(open_once(path))
                    raise EOFError(f"This worker lacks the script's {name!r}, and cannot reach its parent.")
                time.sleep(0.005)
            return file.read()


asker = _Asker()


def ask_at_first_own_object(backend: Backend, own_modules: set[str], recursion_limit: int) -> None:
    """In a `Manager`'s server: have a message that names an own module bring the parent's state."""
    sys.setrecursionlimit(recursion_limit)
    asker.is_waiting_for_state = True

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if module in own_modules:
                asker.ask_for_state()
            return super().find_class(module, name)

    loads = staticmethod(lambda data, **options: Unpickler(io.BytesIO(data), **options).load())
    backend.reduction.ForkingPickler.loads = loads
