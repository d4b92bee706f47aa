"""One blocked call on a pipe, a queue or a lock: raise once it is hopeless, and report it if it is long."""

from __future__ import annotations

import functools
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from .._base import background
from .._crash import printing, shown
from .._crash.record import Worker, living
from .._crash.report import News, Question
from . import blocking, survey
from .broken_pipe import died, exiting
from .ends import CHILD_TICK, End, open_ends
from .stall import Stall
from .survey import Steps, Survey
from .verdict import Situation, Verdict, judge

_SIBLING_SECONDS = 4.0
LONGEST_PAUSE = 30.0
_LONGEST_SLEEP = 4.0  # Of a call in a child. A lock cannot be waited for together with anything else.


class Wait(blocking.Blocked):
    """Use it in a `with` block, and call `tick()` each time the call has waited in vain.

    Attributes:
        seconds: How long the call is to wait next.
    """

    def __init__(self, *ends: End, forever: bool = True) -> None:
        super().__init__(ends, forever=forever)
        self._thread = threading.current_thread()
        self._fars = [end.far for end in ends]
        self._stall = Stall(ends[0].channel.value)
        self._steps: Steps[None] | None = None
        self.seconds = ends[0].tick
        self._proved = False
        self._tell_at = 0.0  # When a failure is shown, if only siblings keep the wait alive.
        self._culprit: Worker | None = None

    def __exit__(self, kind: object, error: object, frames: object) -> None:
        super().__exit__(kind, error, frames)
        if self.forever:  # One with a timeout may be entered again, to go on with its proof.
            self._steps = None  # They refer to this object.
        if isinstance(error, KeyboardInterrupt):
            shown.note_interrupt()

    def tick(self) -> float:
        if self.hopeless():
            raise self.error()
        return self.seconds

    def error(self) -> BaseException:
        """Return the error for a hopeless wait, and forget it: a cycle would keep its message's buffer."""
        released, self.released = self.released, None
        if released or not self._culprit:
            return released or EOFError(self._fars[0].clean_end())
        return died(self._culprit)

    def hopeless(self) -> bool:
        self.ticks += 1
        # A proof counts only from the next tick: the last message may have come while it was reached.
        if self.released or self._proved:
            return True
        if any(far.inherited is not None for far in self._fars):
            self.seconds = CHILD_TICK if background.is_asked() else min(2 * self.seconds, _LONGEST_SLEEP)
            return False  # That is for the parent to judge.
        if self._thread.name == blocking.FEEDER or (self._thread.daemon and self.ends[0].needs_failure):
            return False  # The program does not wait for this thread, and may yet start what serves it.
        holders = {worker: "" for far in self._fars for worker in far.holders or far.possible_holders()}
        for worker in holders:
            worker.refresh()
            if worker.failed and not worker.raised:
                printing.expect(worker)
        if self.forever and not self._thread.daemon:
            self._stall.tick(holders)
        if self._steps is None:
            self._steps = self._judge(shown.source(sys.exc_info()[1]))
        next(self._steps, None)
        return False

    def _holding(self) -> list[Worker]:
        """Return the living workers that were given a far end, and have not closed it."""
        pairs = ((far, worker) for far in self._fars for worker in far.holders)
        return [
            each for far, each in pairs if each.exitcode is None and not each.said(News.CLOSED, far.token)
        ]

    def _judge(self, handling: Worker | None) -> Steps[None]:
        """Look for proof, one step per tick, and less often the longer the wait lasts.

        `handling` is the worker whose error the caller is handling. A `finally: envs.close()` may wait for
        replies that the failed step has already read, and that worker is then the cause.
        """
        conclude, seconds = functools.partial(self._conclude, handling), 0.2
        while True:
            if self._holding() and not survey.failures():
                yield from survey.pause(1.0)  # Most waits are over by then.
            if survey.failures() or not (self.ends[0].needs_failure or self._holding()):
                running = yield from self._running()
                if running:
                    self._tell_of_failures(running)
                elif proved := (yield from survey.proof(self._to_ask, conclude)):
                    self._proved, (_, self._culprit) = True, proved[0]
                    return
                seconds = min(seconds * 2, 2.0 if running else LONGEST_PAUSE)
            yield from survey.pause(seconds)

    def _running_here(self) -> Sequence[str]:
        return blocking.look({end: end.token for end in open_ends()}).running

    def _running(self) -> Steps[list[str]]:
        """Name what plainly keeps the wait alive, which spares asking every child in full."""
        if here := self._running_here():
            return list(here)
        if any(far.unseen() for far in self._fars):
            return ["a process that was given it"]
        holders = (each for far in self._fars for each in far.possible_holders() if each.exitcode is None)
        found = yield from survey.activities(dict.fromkeys(holders), Question.THREADS)
        return [
            f"{name} of {worker.label()}"
            for worker, each in found.items()
            if not worker.ending and any(far.token in each.holds for far in self._fars)
            for name in each.running
        ]

    def _tell_of_failures(self, running: Sequence[str]) -> None:
        # A fork has a copy of every end, but seldom uses one that it was not given. Such a sibling is likely
        # to block or to end in a moment, and the failure is then shown once, as this call's error.
        holders = [each for each in self._holding() if not each.ending]
        only_siblings = not (holders or self._running_here() or any(far.unseen() for far in self._fars))
        self._tell_at = self._tell_at or time.monotonic() + _SIBLING_SECONDS
        if only_siblings and time.monotonic() < self._tell_at:
            return
        for far in self._fars:
            printing.show_while_waiting(
                [each for each in far.holders if each.failed], far.channel.value, running
            )

    def _to_ask(self) -> list[Worker]:
        possible = [each for far in self._fars for each in far.possible_holders()]
        # If no other thread waits, and all who could hold a far end have ended, no child's answer matters.
        alone = len(blocking.blocked) <= 1 and all(each.exitcode is not None for each in possible)
        return [] if alone else living()

    def _conclude(self, handling: Worker | None, seen: Survey) -> tuple[Verdict, Worker | None] | None:
        awaited = frozenset(far.token for far in self._fars)
        culprit = seen.culprit(awaited) or handling
        verdict = judge(
            Situation(
                *(awaited, seen.here, tuple(seen.children.values()), seen.unseen),
                failed=culprit is not None,
                still_held=bool(self._holding()),
                timed=not self.forever,
                needs_failure=self.ends[0].needs_failure,
                daemon=self._thread.daemon,
            )
        )
        if verdict is Verdict.WAIT and (running := seen.running()):
            self._tell_of_failures(running)
        if verdict is Verdict.WAIT or (verdict is Verdict.EOF and not _may_give_eof(self._fars)):
            return None
        return verdict, culprit


def _may_give_eof(fars: Sequence[End]) -> bool:
    """An end that is closed here and gives no real EOF is open in some program that a worker has started."""
    return all(far.owner is not None and (far.holders or exiting()) for far in fars)


def watched(acquire: Callable[[bool, float], bool], end: End) -> bool:
    """Take a lock, in a wait that is ended if it is hopeless."""
    if not acquire(True, end.tick):
        with Wait(end) as wait:
            while not acquire(True, wait.tick()):
                pass
    return True


class WriteLock:
    """A queue's write lock, for its feeder. Where locks are not watched, the wait for this one still is."""

    def __init__(self, lock: Any, writer: Any) -> None:
        self._acquire, self.release = lock.acquire, lock.release
        # Whoever has the lock waits for the pipe's reader, so this wait counts as one on the pipe too.
        self._end = None if hasattr(lock, "_winsafe_end") else getattr(writer, "_winsafe_end", None)

    def acquire(self) -> bool:
        return bool(
            self._acquire(False) or watched(self._acquire, self._end) if self._end else self._acquire()
        )
