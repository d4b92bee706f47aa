"""What the threads of this process are doing: which are blocked, and which ends the others can reach."""

from __future__ import annotations

import gc
import itertools
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import FrameType
from typing import Any, TypeVar

from .. import monitor
from .peers import End
from .reach import reachable
from .verdict import Activity

__all__ = ["FEEDER", "Blocked", "FreshTicks", "blocked", "frames_of", "handling_ctrl_c", "look", "top_frames"]

T = TypeVar("T")

FEEDER = "QueueFeederThread"

_serials = itertools.count(1)
blocked: dict[int, Blocked] = {}  # By thread: its wait, if that has no timeout.


class Blocked:
    """A call that has waited in vain at least once."""

    def __init__(self, ends: Sequence[End]) -> None:
        self.ends, self.serial, self.ticks = ends, next(_serials), 0
        self.released: BaseException | None = None  # What the parent has told it to raise.


class FreshTicks:
    """A wait proves nothing until it has tried again: its message may have come, and its thread no core."""

    def __init__(self) -> None:
        me = threading.get_ident()
        self._then = {wait: wait.ticks for ident, wait in list(blocked.items()) if ident != me}

    def passed(self) -> bool:
        return all(wait.ticks - self._then.get(wait, -2) >= 2 for wait in list(blocked.values()))


def _without_collection(function: Callable[[], T]) -> T:
    """Before 3.12, a garbage collection inside `sys._current_frames` and its kin can deadlock."""
    if sys.version_info >= (3, 12) or not gc.isenabled():
        return function()
    gc.disable()
    try:
        return function()
    finally:
        gc.enable()


def top_frames() -> dict[int, FrameType]:
    """Return where each of the program's threads is, but for the caller's and those of idle queues."""
    frames = _without_collection(sys._current_frames)
    del frames[threading.get_ident()]  # It leads back here: a cycle that would keep the others' locals.
    frames.pop(monitor.thread_id() or 0, None)
    return {ident: frame for ident, frame in frames.items() if not _idle_feeder(frame)}


def frames_of(frame: FrameType | None) -> Iterator[FrameType]:
    """Yield a thread's frames from the inside out. Those that a fork inherited will never run again."""
    while frame:
        yield frame
        if frame.f_code.co_name == "_bootstrap" and frame.f_globals.get("__name__", "").endswith(".process"):
            return
        frame = frame.f_back


def handling_ctrl_c() -> bool:
    handled: Any = _without_collection(sys._current_exceptions).get(threading.main_thread().ident or 0)  # type: ignore[attr-defined, unused-ignore]
    return isinstance(handled[1] if isinstance(handled, tuple) else handled, KeyboardInterrupt)


def _in_threading(frame: FrameType | None, name: str) -> bool:
    return frame is not None and frame.f_code.co_name == name and frame.f_globals is vars(threading)


def _idle_feeder(frame: FrameType) -> bool:
    feed = frame.f_back
    if not (feed and _in_threading(frame, "wait") and feed.f_code.co_name == "_feed"):
        return False
    return "buffer" in feed.f_locals and not feed.f_locals["buffer"]


def _joined(frame: FrameType) -> list[int] | None:
    """Return the threads whose end this one waits for, with no timeout, if that is what it does."""
    if _in_threading(frame, "_shutdown"):
        others = (each for each in threading.enumerate() if each is not threading.main_thread())
        return [each.ident or 0 for each in others if not each.daemon]
    for each in (frame, frame.f_back):
        if each and _in_threading(each, "join") and each.f_locals.get("timeout") is None:
            return [each.f_locals["self"].ident]
    return None


def look(ends: Mapping[End, int], *, walk_main: bool, walk_others: bool, skip: int | None = None) -> Activity:
    """Describe every thread but the caller's and `skip`, as far as `ends` go, naming each by the given token.

    A thread that is not walked is taken to reach them all. A wait on any other end counts as running.
    """
    tops, main = top_frames(), threading.main_thread().ident
    tops.pop(skip or 0, None)
    waits = {
        ident: wait
        for ident, wait in list(blocked.items())
        if ident in tops and wait.ends and all(end in ends for end in wait.ends)
    }
    asleep = {*waits, threading.get_ident()}
    joins = {ident: joined for ident, frame in tops.items() if (joined := _joined(frame))}
    for _ in joins:
        asleep.update(ident for ident, joined in joins.items() if asleep.issuperset(joined))
    tokens = {end.key: token for end, token in ends.items() if end.owner is not None}

    def reached(idents: set[int], *roots: object, quick: bool = False) -> frozenset[int]:
        # A main thread in `_shutdown` has finished the program, though its frames still hold the arguments.
        idents = {each for each in idents if not _in_threading(tops[each], "_shutdown")}
        if not all(walk_main if each == main else walk_others for each in idents):
            return frozenset(tokens.values())
        frames = [frame for each in idents for frame in frames_of(tops[each])]
        return frozenset(tokens[key] for key in reachable([*frames, *roots], tokens, quick=quick))

    handlers = filter(callable, map(signal.getsignal, signal.valid_signals())) if walk_others else ()
    threads = {each.ident: each for each in threading.enumerate()}
    needed = {ident for ident, each in threads.items() if not each.daemon and ident in tops}
    return Activity(
        running=reached(tops.keys() - asleep, *handlers),
        blocked=reached(tops.keys() & asleep, quick=True),  # This matters only if they can be woken.
        awaited=frozenset(ends[end] for wait in waits.values() for end in wait.ends),
        busy=not asleep.issuperset(tops),
        stuck=asleep.issuperset(needed),
        waits=frozenset(wait.serial for ident, wait in waits.items() if ident in needed),
        feeding=frozenset(
            wait.serial for ident, wait in waits.items() if getattr(threads.get(ident), "name", "") == FEEDER
        ),
    )


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=blocked.clear)
