"""A `join()` with no timeout, of a worker or of a queue's feeder: free what can never end by itself."""

from __future__ import annotations

import functools
import json
import threading
from collections.abc import Sequence

from .._base import log
from .._base.settings import DEFAULT_STALL_REPORT, settings
from .._crash import printing
from .._crash.record import Worker, living
from .._crash.report import Question
from . import blocking, exit, survey
from .ends import TICK, Channel, End, by_token, open_ends
from .stall import Stall
from .survey import Steps, Survey
from .verdict import Activity, Verdict, judge_join
from .wait import LONGEST_PAUSE


class Join:
    """Call `tick()` each time the worker has not ended.

    Attributes:
        unread: The tokens of the queues' read ends that the caller must empty, because the worker cannot
            exit until its items are read, and nobody else can read them.
    """

    def __init__(self, worker: Worker) -> None:
        self.unread: set[int] = set()
        self._worker = worker
        self._stall = Stall("the exit's join()" if exit.begun else "join()", for_work=True)
        self._steps = self._judge()

    def tick(self) -> None:
        printing.take_failures([self._worker])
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
            if not (brief and brief.stuck and (brief.feeding or exit.begun or survey.failures())):
                seconds = min(seconds * 2, 2.0)
                continue
            if proved := (yield from survey.proof(living, functools.partial(self._conclude, brief))):
                self._act(*proved)
                seconds = 0.5
                continue
            seconds = min(seconds * 2, LONGEST_PAUSE)

    def _conclude(self, brief: Activity, seen: Survey) -> Verdict | None:
        if not (brief.waits or exit.begun):  # Reading its queue ahead takes nothing from a signal handler.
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
            exiting=exit.begun,
            crashed=exit.uncaught() is not None,
        )
        if verdict is Verdict.WAIT and culprit and running and asleep[self._worker].waits:
            printing.show_while_waiting([culprit], self._worker.label(), running)
        return None if verdict is Verdict.WAIT else verdict

    def _tell(self, seen: Survey, mine: Activity, running: list[str]) -> None:
        """Say what keeps the worker's own wait alive, if that follows a failure or holds up the exit."""
        if failed := [
            each for token in mine.awaited if (end := by_token.get(token)) and (each := end.culprit())
        ]:
            printing.show_while_waiting(failed[:1], self._worker.label(), running)
        elif exit.begun and exit.uncaught() is not None and seen.here.running:
            _tell_exit_waits(self._worker.label(), running[0])

    def _act(self, verdict: Verdict, seen: Survey) -> None:
        """Have the queue emptied that keeps the worker, or else end the waits of all that are stuck."""
        asleep = (seen.without_handlers() if verdict is Verdict.UNREAD else seen).asleep()
        if verdict is Verdict.UNREAD:
            awaited = {token for each in asleep.values() if each.feeding for token in each.awaited}
            ends = [end for token in awaited if (end := by_token.get(token)) and end.channel is Channel.QUEUE]
            readers = {end.token for end in ends if getattr(end.owner, "readable", False)} - self.unread
            if readers and not exit.begun:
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
            _release(worker, activity.waits, None if exit.begun else culprit)


def _release(worker: Worker, waits: frozenset[int], culprit: Worker | None) -> None:
    log.info(f"{worker.label()} waits for something that cannot come, so its wait is ended")
    died = culprit and culprit.error()._fields()
    worker.report.append(Question.RELEASE, json.dumps([list(waits), died]))
    worker.ask(Question.RELEASE)


def join_feeder(feeder: threading.Thread, *, at_exit: bool) -> None:
    """Wait for a queue's last items to be sent. At exit, after the children, not if nobody can read them."""
    with blocking.joining_feeder(feeder):
        while feeder.is_alive():
            feeder.join(TICK)
            if at_exit and (wait := blocking.blocked.get(feeder.ident or 0)) and not wait.released:
                far = wait.ends[0].far
                if far.unseen() or any(each.exitcode is None for each in far.possible_holders()):
                    feeder.join()
                elif running := _other_readers(far):
                    feeder.join(settings.stall_report or DEFAULT_STALL_REPORT)
                    if blocking.blocked.get(feeder.ident or 0) is wait:
                        _tell_exit_waits("the items of a queue to be read", running[0])
                else:
                    if far.needs_failure:
                        warn_undelivered("Items that this process")
                    wait.released = EOFError()


def _other_readers(far: End) -> Sequence[str]:
    """Name the threads of this process that may yet read from `far`. Those that are blocked on it will."""
    return blocking.look({end: end.token for end in open_ends() if end is not far}).running


def _tell_exit_waits(what: str, running: str) -> None:
    log.tell_once(f"the exit waits for {what}, because {running} may yet see to that. If not, press Ctrl-C.")


def warn_undelivered(items: str) -> None:
    log.warn(
        f"{items} put on a queue were never delivered: no process is left to read them. "
        "winsafe_mp.shutdown(processes, [queue]) collects what is still queued.",
        RuntimeWarning,
    )
