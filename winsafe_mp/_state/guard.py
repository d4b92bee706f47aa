"""Can a worker import the script, or is that certain to fail? In doubt, it can."""

from __future__ import annotations

import os
import sys
import threading
from types import FrameType
from typing import Any

from .._base.own_code import PLUMBING
from .._base.stack import callers
from .._base.this_process import this_process
from .source import Script, compares_names, source_of

NO_FILE = "it has no file that a worker imports"


def why_not_importable() -> str | None:
    """Return the reason, where a worker that is started now by the stock spawn cannot get the script."""
    scope = vars(sys.modules["__main__"])
    module, path = getattr(scope.get("__spec__"), "name", ""), scope.get("__file__")
    if getattr(sys, "frozen", False):
        return None
    if module.rpartition(".")[2] == "__main__" or not (module or (path and os.path.isfile(path))):
        return NO_FILE
    script, frames, unguarded = running_script(), _running_frames(), this_process.unguarded
    if script is None or not frames or unguarded.get(script.text):
        if not frames and "get_ipython" in scope:  # A notebook that has set `__file__`.
            return NO_FILE
        return unguarded.get(script.text) if script else None
    if not has_known_guard():
        from .conditions import is_sure_to_fail

        if all(map(is_sure_to_fail, frames)):
            unguarded[script.text] = f"its line {frames[0].f_lineno} starts a worker outside a main guard"
    return unguarded.setdefault(script.text, None)


def has_known_guard() -> bool:
    """Is it plain that a worker's import does not get to the line that is running?"""
    script, frames = running_script(), _running_frames()
    if script is None or not frames:
        return True
    for frame in frames:
        if frame.f_globals is frames[0].f_globals:
            if any(frame.f_lineno in lines for lines in script.guards.values()):
                return True
        elif compares_names(frame.f_code):  # A library can hold the guard too, as Sacred's `automain` does.
            return True
    # The main thread may have left the line that started this thread. An edit of the file moves lines too.
    if threading.current_thread() is not threading.main_thread():
        return bool(script.guards) or script.text in this_process.unguarded
    return bool(script.guards) and not script.has(frames[0].f_code)


def worker_lacks(definition: Any, *, even_if_defined_twice: bool) -> bool:
    """Is it certain that a worker's import does not make this function or class of the script?"""
    script, frames = running_script(), _running_frames()
    name = definition.__qualname__.partition(".")[0]
    if not (script and frames and name in script.bound(under_guard=True) and script.has(frames[0].f_code)):
        return False
    return even_if_defined_twice or name not in script.bound(under_guard=False)


def running_script() -> Script | None:
    """Return the source of `__main__`, if it has one."""
    path = vars(sys.modules["__main__"]).get("__file__")
    running = next((frame.f_code for frame in _running_frames()), None)
    return source_of(running, path) if isinstance(path, str) and not path.endswith(".pyc") else None


def main_stack() -> list[FrameType]:
    """Return the main thread's frames, from the inside out, without ours and multiprocessing's."""
    main = threading.main_thread()
    top = (
        sys._getframe(1) if threading.current_thread() is main else sys._current_frames().get(main.ident or 0)
    )
    return list(callers(top, skipping=PLUMBING)) if top else []


def _running_frames() -> list[FrameType]:
    """Return the main thread's stack, from the script's top level inwards.

    Frames further out are left out: those of a launcher, such as IDLE or pdb, may have the script's globals.
    """
    scope, stack = vars(sys.modules["__main__"]), main_stack()[::-1]
    name = os.path.basename(str(scope.get("__file__"))).lower()
    for index, frame in enumerate(stack):
        is_top = frame.f_code.co_name == "<module>" and frame.f_globals is scope
        if is_top and os.path.basename(frame.f_code.co_filename).lower() == name:
            return stack[index:]
    return []
