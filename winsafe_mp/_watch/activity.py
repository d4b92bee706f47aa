"""What the threads of this process are doing: which are blocked in a watched wait, and which are not."""

from __future__ import annotations

import signal
import sys
import threading
from collections.abc import Mapping
from typing import Any, NamedTuple

from .._base.threads import HANDLER, active_threads, own_handlers, pending_timers, without_collection
from .blocking import FEEDER, blocked, joining
from .ends import End, by_token


class Activity(NamedTuple):
    """The threads of one process. A thread is blocked if it is in one of our waits, with no timeout.

    Attributes:
        holds: Its open pipe ends and locks. Any of its threads is taken to be able to use them all.
        running: Its threads that are neither blocked nor known helpers, its timers and its signal handlers.
        awaited: The ends through which its blocked threads can be woken.
        stuck: Every thread that must end before the process can is blocked.
        waits: The serial numbers of those threads' waits.
        feeding: The serial numbers of the waits of its queues' feeder threads.
        passed_on: The ends that it has given to a process that may still be alive.
    """

    holds: frozenset[int] = frozenset()
    running: tuple[str, ...] = ()
    awaited: frozenset[int] = frozenset()
    stuck: bool = False
    waits: frozenset[int] = frozenset()
    feeding: frozenset[int] = frozenset()
    passed_on: frozenset[int] = frozenset()


class Retries:
    """Tells when every blocked call of this process has tried again since this was made.

    Until then a call proves nothing: its message may have come, and its thread not have had a core.
    """

    def __init__(self) -> None:
        me = threading.get_ident()
        self._then = {wait: wait.ticks for ident, wait in list(blocked.items()) if ident != me}

    def done(self) -> bool:
        return all(wait.ticks - self._then.get(wait, -2) >= 2 for wait in list(blocked.values()))


def look(ends: Mapping[End, int], *, busy_helpers: bool = True) -> Activity:
    """Describe every thread but the caller's. `ends` maps pipe ends and locks to the numbers to report.

    A thread that waits on any other end counts as running.
    """
    active, threads = (
        active_threads(busy_helpers=busy_helpers),
        {each.ident or 0: each for each in threading.enumerate()},
    )
    waits = {
        ident: wait
        for ident, wait in list(blocked.items())
        if ident in active and all(end in ends for end in wait.ends)
    }
    asleep = {*waits, *(ident for ident, feeder in list(joining.items()) if feeder in waits)}
    needed = {ident for ident, each in threads.items() if not each.daemon and ident != threading.get_ident()}
    main = threading.main_thread()
    if not main.is_alive() and any(not each.daemon for each in threads.values() if each is not main):
        asleep.add(main.ident or 0)  # It has finished the program, and waits for those threads to end.
    # Ctrl-C can end any wait, so its handler tells nothing.
    handlers = [
        f"{HANDLER}{getattr(each, 'name', each)}" for each in own_handlers() if each is not signal.SIGINT
    ]
    return Activity(
        holds=frozenset(token for end, token in ends.items() if end.owner is not None),
        running=(
            *(name for ident, name in active.items() if ident not in asleep),
            *pending_timers(),
            *handlers,
        ),
        awaited=frozenset(ends[end] for wait in waits.values() for end in wait.ends),
        stuck=asleep.issuperset(needed & active.keys()),
        waits=frozenset(wait.serial for ident, wait in waits.items() if ident in needed),
        feeding=frozenset(
            wait.serial for ident, wait in waits.items() if getattr(threads.get(ident), "name", "") == FEEDER
        ),
    )


def describe_for_parent(*, has_begun: bool) -> dict[str, object]:
    ends = {end: end.inherited for end in list(by_token.values()) if end.inherited is not None}
    passed_on = frozenset(
        token
        for end, token in ends.items()
        if end.is_unwatched
        or any(each.exitcode is None or each.left_forks() for each in end.possible_holders())
    )
    handled: Any = without_collection(sys._current_exceptions).get(threading.main_thread().ident or 0)  # type: ignore[attr-defined, unused-ignore]
    return {
        "activity": look(ends)._replace(passed_on=passed_on)._asdict(),
        "is_starting": not has_begun,
        "interrupted": isinstance(handled[1] if isinstance(handled, tuple) else handled, KeyboardInterrupt),
        "ignores_ctrl_c": signal.getsignal(signal.SIGINT) is not signal.default_int_handler,
    }
