"""In a worker that starts with no spare process: list the libraries that a spare may import for it.

A library may read a setting as it is imported. So the list ends where the program has changed one: a spare
imports the libraries before the program's code runs, so that change would come too late.
"""

from __future__ import annotations

import contextlib
import logging
import os
import sys
import threading
import time
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import NamedTuple

from .._base import log
from .._base.capacity import own_memory
from .._base.import_hook import add_hook, remove_hook, run_inside
from .._base.own_code import is_own, is_own_frame, is_own_module, namespace_of
from .._base.patching import stock_of
from .._base.stack import callers
from .._base.this_process import this_process
from .._crash.report import Notice

_WORTH_A_WARNING = 1.0  # Warn if a spare process must leave out this many seconds of imports.


class Imports(NamedTuple):
    """The modules that a worker has imported, and the memory and the time which that took."""

    libraries: list[str]
    own: list[str]
    memory: int
    seconds: float


class ImportList:
    """Follows the outermost imports of libraries. What those import in turn comes along by itself.

    Attributes:
        obstacle: The first setting that the program has changed, and before which import. Empty if none.
    """

    def __init__(self) -> None:
        self.names: list[str] = []
        self.seconds = self.seconds_left_out = 0.0
        self.obstacle = ""
        self._is_importing = False
        self._settings = self._settings_now()
        self.go_on()

    def go_on(self) -> None:
        """List the imports from now until the next `tell`."""
        add_hook(self.observe, lambda name: True)

    def tell(self) -> None:
        remove_hook(self.observe)
        if self.seconds_left_out > _WORTH_A_WARNING:
            log.tell_parent(
                f"warm_start saves less than it could, because a worker's code changes {self.obstacle}. "
                "If that import does not need the change, move it up."
            )
        # Without torch, this worker has only parts of SB3 (`deferred_imports`). No import can repeat that.
        names = [each for each in self.names if "torch" in sys.modules or "stable_baselines3" not in each]
        own = list(filter(is_own_module, list(sys.modules)))
        if this_process.recorder:
            this_process.recorder.say(Notice.IMPORTS, tuple(Imports(names, own, own_memory(), self.seconds)))

    def observe(self, name: str, spec: ModuleSpec | None) -> None:
        is_outermost = not self._is_importing and threading.current_thread() is threading.main_thread()
        if spec and is_outermost and not is_own(name, spec.origin):
            run_inside(spec, lambda _: self._importing(name))

    @contextlib.contextmanager
    def _importing(self, name: str) -> Iterator[None]:
        # What this package sets for a start like a fork, it sets as well in a library that is there already.
        by_own_code = any(is_own_frame(each) and each.f_code.co_filename != "<string>" for each in callers())
        is_ours = name.startswith("winsafe_mp._") or (this_process.started_like_fork and not by_own_code)
        if not (self.obstacle or is_ours):
            now = self._settings_now()
            changed = next((what for what, value in self._settings.items() if now.get(what) != value), None)
            self.obstacle = f"{changed} before it imports {name}" if changed else ""
        self._is_importing, began = True, time.monotonic()
        try:
            yield
            if self.obstacle:
                self.seconds_left_out += time.monotonic() - began
            elif not name.startswith("winsafe_mp") or name.startswith("winsafe_mp._state"):
                self.names.append(name)
                self.seconds += time.monotonic() - began
        finally:
            self._is_importing = False
            self._settings = self._settings if name.startswith("winsafe_mp._") else self._settings_now()

    def _settings_now(self) -> dict[str, object]:
        """Return, by how a message names it, each piece of state that a library is likely to read."""
        generator = getattr(sys.modules.get("numpy.random.mtrand"), "_rand", None)
        found: dict[str, object] = {
            "an environment variable": dict(os.environ),
            "the output": (sys.stdout, sys.stderr),
            "the set-up of logging": (logging.root.level, logging.root.handlers[:]),
            "the seed of random": "random" in sys.modules and sys.modules["random"].getstate(),
            "the seed of NumPy": getattr(getattr(generator, "_bit_generator", None), "_seed_seq", 0) is None,
        }
        for name in self.names:
            if name.partition(".")[0] not in sys.stdlib_module_names and name in sys.modules:
                scope = list(namespace_of(sys.modules[name]).items())
                found[f"a setting of {name}"] = {
                    key: id(stock_of(value))
                    for key, value in scope
                    if not (key.startswith("__") or issubclass(type(value), ModuleType))
                }
        return found
