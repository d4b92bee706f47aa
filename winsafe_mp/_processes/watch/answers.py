"""In a child: answer the parent's questions about what this process waits for, from the background thread."""

from __future__ import annotations

import json
import linecache
import os
import signal
import threading
import time
import traceback
from types import FrameType

from ..._errors import WorkerDied
from .. import monitor
from ..crash.recorder import PACKAGE, Recorder
from . import threads
from .peers import by_token

__all__ = ["answer_parent"]

_PLUMBING = ("multiprocessing", "multiprocess")
_CALLERS = ("run", "worker", "mapstar", "starmapstar")


def answer_parent(recorder: Recorder, *, forked: bool) -> None:
    monitor.each_tick(_Answers(recorder, forked).tick)
    recorder.say("listening")


class _Answers:
    def __init__(self, recorder: Recorder, forked: bool) -> None:
        self._recorder, self._forked = recorder, forked
        self._seen = dict.fromkeys(("brief", "full", "stack", "release"), 0)
        self._pending: tuple[int, threads.FreshTicks] | None = None

    def tick(self) -> None:
        counters = self._recorder.report.counters()
        for question, seen in self._seen.items():
            if (number := counters[question]) > seen:
                self._seen[question] = number
                if question == "release":
                    self._release()
                elif question == "full":
                    self._pending = number, self._pending[1] if self._pending else threads.FreshTicks()
                else:
                    self._say(question, number, _position() if question == "stack" else self._activity(False))
        if self._pending and self._pending[1].passed():
            number, self._pending = self._pending[0], None
            self._say("full", number, self._activity(True))

    def _say(self, question: str, number: int, answer: object) -> None:
        self._recorder.say(question, json.dumps([number, answer], default=list))

    def _activity(self, walk: bool) -> dict[str, object]:
        ends = {end: end.inherited for end in list(by_token.values()) if end.inherited is not None}
        # A spawned child has only the ends that it was given. A fork has them all, and uses few.
        activity = threads.look(ends, walk_main=walk and self._forked, walk_others=walk)
        passed_on = {
            token
            for end, token in ends.items()
            if end.escaped
            or any(each.exitcode is None or each.left_forks() for each in end.possible_holders())
        }
        return {
            "activity": activity._replace(running=activity.running | passed_on)._asdict(),
            "interrupted": threads.handling_ctrl_c(),
            "ignores_ctrl_c": signal.getsignal(signal.SIGINT) is not signal.default_int_handler,
        }

    def _release(self) -> None:
        """End the waits that the parent has proved to be hopeless."""
        self._recorder.report.refresh()
        serials, died = json.loads(self._recorder.report.records["release"])
        for wait in list(threads.blocked.values()):
            if wait.serial in serials:
                error = (
                    WorkerDied(*died) if died else EOFError("No process is left that could end this wait.")
                )
                vars(error)["_winsafe_ending"] = "released"
                wait.released = error


def _position() -> dict[str, object]:
    """Give the stacks of this process, and what tells a stuck one from a busy one."""
    tops = threads.top_frames()
    known = [each for each in threading.enumerate() if each.ident in tops]
    needed = {each.ident or 0: tops[each.ident or 0] for each in known if not each.daemon}
    waits = {ident: wait.serial for ident, wait in list(threads.blocked.items()) if ident in needed}
    others = [frame for ident, frame in needed.items() if ident not in waits]
    return {
        "text": "\n".join(f"Thread {each.name!r}:\n{_format(tops[each.ident or 0])}" for each in known),
        "place": [*waits.values(), *(f"{each.f_code.co_name}:{each.f_lasti}" for each in others)],
        "cpu": time.process_time(),
        "pausing": any(map(_pausing, others)),
        "waits_for_peer": bool(threads.blocked),
    }


def _format(top: FrameType) -> str:
    frames = [each for each in threads.frames_of(top) if not each.f_code.co_filename.startswith(PACKAGE)]
    while frames[1:] and os.path.basename(os.path.dirname(frames[-1].f_code.co_filename)) in _PLUMBING:
        frames.pop()
    summary = traceback.StackSummary.extract((each, each.f_lineno) for each in reversed(frames))
    return "".join(summary.format()).rstrip()


def _pausing(top: FrameType) -> bool:
    """Is this thread in a wait that ends by itself: a sleep, one with a timeout, or one for a program?"""
    if "sleep" in (linecache.getline(top.f_code.co_filename, top.f_lineno) or top.f_code.co_names):
        return True
    if top.f_code.co_name in _CALLERS and top.f_globals.get("__name__", "").partition(".")[0] in _PLUMBING:
        return True  # The task itself is a built-in function, and there is no telling what it does.
    if "timeout" in top.f_code.co_varnames and top.f_locals.get("timeout") not in (None, -1):
        return True
    return any(each.f_globals.get("__name__") == "subprocess" for each in threads.frames_of(top))
