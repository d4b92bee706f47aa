"""In a child: answer the parent's questions about what this process waits for, from the background thread."""

from __future__ import annotations

import dis
import json
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any

from .._base import background
from .._base.errors import WorkerDied
from .._base.own_code import PACKAGE_FOLDER, is_own_module
from .._base.threads import active_threads, top_frames, without_collection
from .._crash.recorder import Recorder
from .._crash.report import Ending, News, Question
from . import blocking
from .ends import by_token

_PLUMBING = ("multiprocessing", "multiprocess")
_NOT_FOR_THIS_THREAD = (Question.SILENCE, Question.DELIVERY)
_CALLERS = ("run", "worker", "mapstar", "starmapstar")


def answer_parent(recorder: Recorder, parent_pid: int) -> None:
    recorder.say(News.LISTENING, background.sleep_until_rung(parent_pid))
    background.when_awake(_Responder(recorder).tick)


class _Responder:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._seen = {question: 0 for question in Question if question not in _NOT_FOR_THIS_THREAD}
        self._pending: tuple[int, blocking.Retries] | None = None

    def tick(self) -> None:
        counters = self._recorder.report.counters()
        for question, seen in self._seen.items():
            if (number := counters[question]) > seen:
                self._seen[question] = number
                if question is Question.RELEASE:
                    self._release()
                elif question is Question.THREADS_AFTER_RETRY:
                    retries = self._pending[1] if self._pending else blocking.Retries()
                    self._pending = number, retries
                else:
                    self._say(
                        question,
                        number,
                        _position() if question is Question.STACK else _activity(self._recorder),
                    )
        if self._pending:
            background.stay_awake()  # So that blocked calls try again soon, also for later questions.
            if self._pending[1].done():
                number, self._pending = self._pending[0], None
                self._say(Question.THREADS_AFTER_RETRY, number, _activity(self._recorder))

    def _say(self, question: Question, number: int, answer: object) -> None:
        self._recorder.say(question, json.dumps([number, answer], default=list))

    def _release(self) -> None:
        """End the waits that the parent has proved to be hopeless."""
        self._recorder.report.refresh()
        serials, died = json.loads(self._recorder.report.text(Question.RELEASE))
        for wait in list(blocking.blocked.values()):
            if wait.serial in serials:
                error = (
                    WorkerDied(*died) if died else EOFError("No process is left that could end this wait.")
                )
                vars(error)["_winsafe_ending"] = Ending.RELEASED
                wait.released = error


def _activity(recorder: Recorder) -> dict[str, object]:
    ends = {end: end.inherited for end in list(by_token.values()) if end.inherited is not None}
    passed_on = frozenset(
        token
        for end, token in ends.items()
        if end.escaped or any(each.exitcode is None or each.left_forks() for each in end.possible_holders())
    )
    handled: Any = without_collection(sys._current_exceptions).get(threading.main_thread().ident or 0)  # type: ignore[attr-defined, unused-ignore]
    return {
        "activity": blocking.look(ends)._replace(passed_on=passed_on)._asdict(),
        "is_starting": not recorder.has_begun,
        "interrupted": isinstance(handled[1] if isinstance(handled, tuple) else handled, KeyboardInterrupt),
        "ignores_ctrl_c": signal.getsignal(signal.SIGINT) is not signal.default_int_handler,
    }


def _frames(frame: FrameType | None) -> Iterator[FrameType]:
    """Yield a thread's frames from the inside out. Those that a fork inherited will never run again."""
    while frame:
        yield frame
        if frame.f_code.co_name == "_bootstrap" and frame.f_globals.get("__name__", "").endswith(".process"):
            return
        frame = frame.f_back


def _position() -> dict[str, object]:
    """Give the stacks of this process, and what tells a stuck one from a busy one."""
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
    while frames[1:] and os.path.basename(os.path.dirname(frames[-1].f_code.co_filename)) in _PLUMBING:
        frames.pop()
    # Of a library's import, only the line that began it is shown.
    frames = [each for each in frames if not each.f_code.co_filename.startswith("<frozen ")]
    importing = [each for each in frames if _is_import_of_a_library(each)]
    shown = frames[frames.index(importing[-1]) + 1 :] if importing else frames
    lines = traceback.StackSummary.extract((each, each.f_lineno) for each in reversed(shown)).format()
    if importing:
        names = dict.fromkeys(str(each.f_globals.get("__name__")) for each in (importing[-1], importing[0]))
        lines.append(f"  It is importing {', and in that '.join(names)}.")
    return "".join(lines).rstrip()


def _is_import_of_a_library(frame: FrameType) -> bool:
    name = frame.f_globals.get("__name__")
    return frame.f_code.co_name == "<module>" and name in sys.modules and not is_own_module(name)


def _used_in_line(frame: FrameType) -> Iterator[object]:
    """Yield the names and keywords in the running line's code. Its comments and texts have no say."""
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
    if top.f_code.co_name in _CALLERS and top.f_globals.get("__name__", "").partition(".")[0] in _PLUMBING:
        return True  # The task itself is a built-in function, and there is no telling what it does.
    return any(each.f_globals.get("__name__") == "subprocess" for each in _frames(top))
