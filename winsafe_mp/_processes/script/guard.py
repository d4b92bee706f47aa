"""Tell whether a worker can import the script, or would start workers of its own by doing so."""

from __future__ import annotations

import functools
import importlib.util
import os
import re
import sys
import threading
from types import FrameType

__all__ = ["NO_FILE", "running_frames", "script_text", "why_not_importable"]

NO_FILE = "it has no file that a worker imports"

_USUAL_GUARD = re.compile(r"""if __name__ == (['"])__main__\1 *:""")
_verdicts: dict[str, str | None] = {}  # By the script's text. A start outside a guard settles it for good.


def script_text() -> str | None:
    """Return the source of `__main__`, if it has one."""
    path = vars(sys.modules["__main__"]).get("__file__")
    running = next((frame.f_code for frame in running_frames()), None)
    return _read(path, running) if isinstance(path, str) else None


@functools.lru_cache(maxsize=8)
def _read(path: str, running: object) -> str | None:
    """Once for each run: an editor's console runs the same file again after it is changed."""
    try:
        with open(path, "rb") as file:
            return None if path.endswith(".pyc") else importlib.util.decode_source(file.read())
    except (OSError, SyntaxError, ValueError):  # Frozen, in a zip file, or changed since it started.
        return None


def running_frames() -> list[FrameType]:
    """Return the main thread's stack, from the script's top level inwards."""
    frame: FrameType | None = sys._current_frames().get(threading.main_thread().ident or 0)
    scope, stack, outermost = vars(sys.modules["__main__"]), [], 0
    while frame:
        # Not our own: a frame that holds itself keeps all its callers' variables until a collection.
        if frame.f_globals.get("__package__") != __package__:
            stack.append(frame)
        if frame.f_globals is scope and frame.f_code.co_name == "<module>":
            outermost = len(stack)
        frame = frame.f_back
    return stack[:outermost][::-1]


def why_not_importable() -> str | None:
    """Return the reason, where a worker that is started now by the stock spawn cannot get the script."""
    scope = vars(sys.modules["__main__"])
    module, path = getattr(scope.get("__spec__"), "name", ""), scope.get("__file__")
    if getattr(sys, "frozen", False):
        return None
    if module.rpartition(".")[2] == "__main__" or not (module or (path and os.path.isfile(path))):
        return NO_FILE
    text, frames = script_text(), running_frames()
    if text is None or not frames or _verdicts.get(text):
        return _verdicts.get(text or "")
    if frames[0].f_code.co_filename != path:  # A notebook that has set `__file__`.
        return NO_FILE if "get_ipython" in scope else None
    line = frames[0].f_lineno
    if not _under_usual_guard(text, line):
        from .source import parse

        source = parse(text)
        # The main thread may have moved on from the statement that started another thread.
        from_thread = threading.current_thread() is not threading.main_thread()
        if not (source.is_guarded(frames) or (from_thread and (source.guards or text in _verdicts))):
            _verdicts[text] = f"its line {line} starts a worker outside a main guard"
    return _verdicts.setdefault(text, None)


@functools.lru_cache(maxsize=64)
def _under_usual_guard(text: str, line: int) -> bool:
    """Spare nearly every guarded script the parsing."""
    above = reversed(text.split("\n")[:line])
    return bool(_USUAL_GUARD.match(next((each for each in above if each[:1] not in " \t#"), "")))
