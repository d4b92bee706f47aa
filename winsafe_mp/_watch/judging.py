"""In the parent: look for proof that a blocked call is hopeless, and report it if it is long."""

from __future__ import annotations

import functools
import sys
import threading
import time
from collections.abc import Sequence

from .._crash import printing, shown
from .._crash.children import living
from .._crash.record import Worker
from .._crash.report import Notice, Question
from . import activity, blocking, survey
from .broken_pipe import clean_end, died, exiting
from .ends import End, open_ends
from .holders import is_out_of_sight
from .stall import Stall
from .survey import Steps, Survey
from .verdict import Situation, Verdict, judge

_SIBLING_SECONDS = 4.0
LONGEST_PAUSE = 30.0


class Judging:
    """Looks for proof that nothing can end a blocked call. Call `step()` after each wait that times out.

    Attributes:
        proved: The call is hopeless.
    """

    def __init__(self, ends: Sequence[End], *, forever: bool) -> None:
        self.ends, self.forever, self.proved = ends, forever, False
        self._thread, self._fars = threading.current_thread(), [end.far for end in ends]
        self._stall = Stall(ends[0].channel.value)
        self._steps: Steps[None] | None = None
        # The time at which to show a failure, if only other workers keep this wait going.
        self._tell_at = 0.0
        self._culprit: Worker | None = None

    def step(self) -> None:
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

    def stop(self) -> None:
        self._steps = None  # The generator refers to `self`, and that cycle would keep the pipes open.

    def error(self) -> BaseException:
        return died(self._culprit) if self._culprit else EOFError(clean_end(self._fars[0]))

    def _holding(self) -> list[Worker]:
        """Return the living workers that were given the other end of an awaited pipe, and have it open."""
        pairs = ((far, worker) for far in self._fars for worker in far.holders)
        return [
            each for far, each in pairs if each.exitcode is None and not each.said(Notice.CLOSED, far.token)
        ]

    def _judge(self, handling: Worker | None) -> Steps[None]:
        """Look for proof, one step per call of `step()`, and less often the longer the wait lasts.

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
                    self.proved, (_, self._culprit) = True, proved[0]
                    return
                seconds = min(seconds * 2, 2.0 if running else LONGEST_PAUSE)
            yield from survey.pause(seconds)

    def _running_here(self) -> Sequence[str]:
        return activity.look({end: end.token for end in open_ends()}).running

    def _running(self) -> Steps[list[str]]:
        """Name the threads that plainly may end the wait. If there are any, no full survey is needed."""
        if here := self._running_here():
            return list(here)
        if any(is_out_of_sight(far) for far in self._fars):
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
        only_siblings = not (
            holders or self._running_here() or any(is_out_of_sight(far) for far in self._fars)
        )
        self._tell_at = self._tell_at or time.monotonic() + _SIBLING_SECONDS
        if only_siblings and time.monotonic() < self._tell_at:
            return
        for far in self._fars:
            printing.show_while_waiting(
                [each for each in far.holders if each.failed], far.channel.value, running
            )

    def _to_ask(self) -> list[Worker]:
        possible = [each for far in self._fars for each in far.possible_holders()]
        # If no other thread waits, and all that could have the other end have ended, no child need be asked.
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
    """May a hopeless wait for the pipe ends `fars` raise `EOFError`?

    Not if one is closed here: with no real EOF, it must be open in some program that a worker has started.
    """
    return all(far.owner is not None and (far.holders or exiting()) for far in fars)
