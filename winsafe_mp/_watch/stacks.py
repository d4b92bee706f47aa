"""In a child: give the stacks of its threads, and what tells a stuck process from a busy one."""

from __future__ import annotations

import dis
import os
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from types import FrameType

from .._base.backend import BACKENDS
from .._base.own_code import PACKAGE_FOLDER, is_own_module
from .._base.stack import callers, module_of, package_of
from .._base.threads import active_threads, top_frames
from . import blocking

_CALLERS = ("run", "worker", "mapstar", "starmapstar")


def _frames(frame: FrameType) -> Iterator[FrameType]:
    """Yield a thread's frames from the inside out, except those from before a fork, which never resume."""
    for each in callers(frame):
        yield each
        if each.f_code.co_name == "_bootstrap" and module_of(each).endswith(".process"):
            return


def position() -> dict[str, object]:
    tops, active = top_frames(), active_threads()
    known = [each for each in threading.enumerate() if each.ident in tops and each.ident in active]
    needed = {each.ident or 0: tops[each.ident or 0] for each in known if not each.daemon}
    waits = {ident: wait.serial for ident, wait in list(blocking.blocked.items()) if ident in needed}
    others = [frame for ident, frame in needed.items() if ident not in waits]
    return {
        "text": "\n".join(f"Thread {each.name!r}:\n{_format(tops[each.ident or 0])}" for each in known),
        "place": [*waits.values(), *(f"{each.f_code.co_name}:{each.f_lasti}" for each in others)],
        "cpu": time.process_time(),
        "pausing": any(map(_pausing, others)),
        "waits_for_peer": bool(blocking.blocked),
    }


def _format(top: FrameType) -> str:
    frames = [each for each in _frames(top) if not each.f_code.co_filename.startswith(PACKAGE_FOLDER)]
    while frames[1:] and os.path.basename(os.path.dirname(frames[-1].f_code.co_filename)) in BACKENDS:
        frames.pop()
    # Of a library's import, only the line that began it is shown.
    frames = [each for each in frames if not each.f_code.co_filename.startswith(("<frozen ", "<importlib."))]
    importing = [each for each in frames if _is_import_of_a_library(each)]
    shown = frames[frames.index(importing[-1]) + 1 :] if importing else frames
    lines = traceback.StackSummary.extract((each, each.f_lineno) for each in reversed(shown)).format()
    if importing:
        names = dict.fromkeys(module_of(each) for each in (importing[-1], importing[0]))
        lines.append(f"  It is importing {', and in that '.join(names)}.")
    return "".join(lines).rstrip()


def _is_import_of_a_library(frame: FrameType) -> bool:
    name = frame.f_globals.get("__name__")
    return frame.f_code.co_name == "<module>" and name in sys.modules and not is_own_module(name)


def _used_in_line(frame: FrameType) -> Iterator[object]:
    """Yield the names and keywords that the running line uses, but no words of its comments or strings."""
    code = frame.f_code
    if frame.f_globals is vars(threading) and code.co_name != "wait":
        return  # `Thread.join` passes on a `timeout` even if there is none.
    spans = [range(start, end) for start, end, line in code.co_lines() if line == frame.f_lineno]
    for step in dis.get_instructions(code):
        if step.arg is not None and any(step.offset in each for each in spans):
            value = code.co_consts[step.arg] if step.opcode in dis.hasconst else step.argval
            if type(value) is tuple:
                yield from value
            elif step.opcode not in dis.hasconst:
                yield "sleep" if frame.f_globals.get(value) is time.sleep else value


def _pausing(top: FrameType) -> bool:
    """Is this thread in a wait that ends by itself: a sleep, one with a timeout, or one for a program?"""
    if not {"sleep", "timeout"}.isdisjoint(_used_in_line(top)):
        return True
    if top.f_code.co_name in _CALLERS and package_of(top) in BACKENDS:
        return True  # The task itself is a built-in function, and there is no telling what it does.
    return any(module_of(each) == "subprocess" for each in _frames(top))
