"""In a worker that starts the stock way: ask the parent for the script's globals that unpickling misses."""

from __future__ import annotations

import functools
import pickle
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from types import CodeType
from typing import Any

from .._base.backend import Backend
from .._base.patching import replace
from .._base.this_process import this_process
from .._state.differences import comparison

_UNPICKLING = {"load", "loads", "find_class"}


class _Asker:
    def __init__(self) -> None:
        self.is_waiting_for_state = False  # In a `Manager`'s server, until it needs the parent's state.
        self._lock, self._count, self._is_busy = threading.RLock(), 0, False
        self._loaded = 0  # Snapshots loaded so far. Each can refer to the objects of earlier ones.
        self.is_untouched = False  # This is a pool's worker that has run nothing since its import.

    def begin(self, backend: Backend) -> None:
        """Call this once the script has been imported, if it is."""
        main = vars(sys.modules["__main__"])
        if main["__name__"] == "__main__" and "__file__" not in main:  # Drop the launcher's own globals.
            for name in ("main", "spawn_main", "__doc__", "__package__"):
                main.pop(name, None)
        main["__getattr__"] = functools.partial(self._look_up, main.get("__getattr__"))
        main["__getattr__"].__module__ = __name__
        this_process.ask_parent = self._ask_if_known
        if backend.uses_dill:
            replace(sys.modules["dill"], "_dill._create_function", self._with_globals, aliased=True)

    def _look_up(self, theirs: Callable[[str], object] | None, name: str) -> object:
        """Be `__main__.__getattr__`: ask the parent for a missing global that unpickling may need."""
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
        """Wrap dill's function builder to fetch the globals that a function names: dill omits them."""

        from .._pickling.definitions import assigned_globals, global_names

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
        if name in comparison.parents_names:
            self._ask(name)

    def _ask(self, name: str) -> None:
        with self._lock:
            me = this_process.recorder
            if not me or self._is_busy or name.startswith("__") or name in vars(sys.modules["__main__"]):
                return
            self._is_busy = True
            try:
                from .._state.restore import restore_more
                from .requests import request

                self._count += 1
                for state, shared in request(me, self._count, name, self._loaded):
                    loaded, self._loaded = self._loaded, 0  # After an error, all must be loaded again.
                    stale = None if self.is_untouched else comparison.replaceable()
                    restore_more(state, shared, stale, is_first=not loaded)
                    self._loaded = loaded + 1
            finally:
                self._is_busy = False


asker = _Asker()
