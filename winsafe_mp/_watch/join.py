"""One `join()` with no timeout: free the worker if it can never end by itself, and report a long wait."""

from __future__ import annotations

import functools

from .._base import log
from .._base.this_process import this_process
from .._base.timer import CLEANUP_SECONDS, Timer
from .._crash import printing
from .._crash.children import living
from .._crash.record import Worker
from .._crash.report import Question
from . import backlog, exit, survey
from .activity import Activity
from .ends import Channel, by_token
from .feeders import tell_exit_waits, warn_undelivered
from .holders import culprit_of
from .judging import LONGEST_PAUSE
from .stall import Stall
from .survey import Steps, Survey
from .verdict import Verdict, judge_join


class Join:
    """Call `tick()` each time the worker has not ended.

    Attributes:
        unread: The tokens of the queues' read ends that the caller must empty, because the worker cannot
            exit until its items are read, and nobody else can read them.
    """

    def __init__(self, worker: Worker) -> None:
        self.unread: set[int] = set()
        self._worker, self._to_end = worker, Timer(CLEANUP_SECONDS)
        self._stall = Stall("the exit's join()" if this_process.is_exiting else "join()", for_work=True)
        self._steps = self._judge()

    def tick(self) -> None:
        printing.take_failures([self._worker])
        if self._worker.stopped_at_exit and self._to_end.expired():
            log.tell_once(
                f"the exit waits for the daemon {self._worker.label()}, which its handler of SIGTERM has not "
                "ended yet. It may have inherited that handler. To end it, call sys.exit() there."
            )
        self._stall.tick({self._worker: ""})
        next(self._steps)

    def close(self) -> None:
        self._steps.close()

    def _judge(self) -> Steps[None]:
        worker, seconds = self._worker, 0.2
        while True:
            yield from survey.pause(seconds)
            if not worker.ends:
                continue
            brief = (yield from survey.activities([worker], Question.THREADS)).get(worker)
            has_cause = this_process.is_exiting or survey.failures()
            if not (brief and brief.stuck and (brief.feeding or has_cause)):
                seconds = min(seconds * 2, 2.0)
                continue
            if proved := (yield from survey.proof(living, functools.partial(self._conclude, brief))):
                self._act(*proved)
                seconds = 0.5
                continue
            seconds = min(seconds * 2, 2.0 if survey.failures() else LONGEST_PAUSE)

    def _conclude(self, brief: Activity, seen: Survey) -> Verdict | None:
        # Reading a queue early takes nothing from a signal handler, so handlers are ignored for that.
        if not (brief.waits or this_process.is_exiting):
            seen = seen.without_handlers()
        asleep, culprit = seen.asleep(), seen.culprit(())
        if self._worker not in asleep:
            if running := seen.running():
                self._tell(seen, brief, running)
            return None
        running = [each for one in (seen.here, *asleep.values()) for each in one.running]
        verdict = judge_join(
            asleep[self._worker],
            failed=culprit is not None,
            others_run=bool(running),
            exiting=this_process.is_exiting,
            crashed=exit.uncaught() is not None,
        )
        if verdict is Verdict.WAIT and culprit and running and asleep[self._worker].waits:
            printing.show_while_waiting([culprit], self._worker.label(), running)
        return None if verdict is Verdict.WAIT else verdict

    def _tell(self, seen: Survey, mine: Activity, running: list[str]) -> None:
        """Tell the user why the joined worker still waits, if after a failure or during the exit."""
        if failed := [
            each for token in mine.awaited if (end := by_token.get(token)) and (each := culprit_of(end))
        ]:
            printing.show_while_waiting(failed[:1], self._worker.label(), running)
        elif this_process.is_exiting and exit.uncaught() is not None and seen.here.running:
            tell_exit_waits(self._worker.label(), running[0])

    def _act(self, verdict: Verdict, seen: Survey) -> None:
        """Empty the queue that keeps the worker from exiting, or end the waits of all stuck workers."""
        asleep = (seen.without_handlers() if verdict is Verdict.UNREAD else seen).asleep()
        if verdict is Verdict.UNREAD:
            awaited = {token for each in asleep.values() if each.feeding for token in each.awaited}
            ends = [end for token in awaited if (end := by_token.get(token)) and end.channel is Channel.QUEUE]
            readers = {end.token for end in ends if getattr(end.owner, "readable", False)}
            readers = (readers | backlog.holding(awaited)) - self.unread
            if readers and not this_process.is_exiting:
                self.unread |= readers
            else:
                if all(end.needs_failure for end in ends):
                    # Our own queue counts its items, and warns by itself.
                    warn_undelivered(f"Items that {self._worker.label()}")
                _release(self._worker, asleep[self._worker].feeding, None)
            return
        if culprit := seen.culprit(()):
            printing.show_now(culprit)
        for worker, activity in asleep.items():
            _release(worker, activity.waits, None if this_process.is_exiting else culprit)


def _release(worker: Worker, waits: frozenset[int], culprit: Worker | None) -> None:
    log.info(f"{worker.label()} waits for something that cannot come, so its wait is ended")
    died = culprit and culprit.error()._fields()
    worker.report.append(Question.RELEASE, (waits, died))
    worker.ask(Question.RELEASE)
