"""One blocked call on a pipe, a queue or a lock: raise once it is hopeless, and report it if it is long."""

from __future__ import annotations

import functools
import json
import sys
import threading
import time
from collections.abc import Sequence

from .._base import background, log
from .._base.errors import WorkerDied
from .._base.settings import DEFAULT_STALL_REPORT, settings
from .._crash import printing
from .._crash.record import Worker, living
from .._crash.report import Ending, News, Question
from . import blocking, exit, survey
from .ends import CHILD_TICK, TICK, Channel, End, by_token, open_ends
from .stall import Stall
from .survey import Steps, Survey
from .verdict import Activity, Situation, Verdict, judge, judge_join

_EXIT_WAIT = 3.0
_SIBLING_SECONDS = 4.0
_LONGEST_PAUSE = 30.0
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
            printing.note_interrupt()

    def tick(self) -> float:
        if self.hopeless():
            raise self.error()
        return self.seconds

    def error(self) -> BaseException:
        """Return the error for a hopeless wait, and forget it: a cycle would keep its message's buffer."""
        released, self.released = self.released, None
        if released or not self._culprit:
            return released or EOFError(self._fars[0].clean_end())
        return _died(self._culprit)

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
            self._steps = self._judge(printing.source(sys.exc_info()[1]))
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
                seconds = min(seconds * 2, 2.0 if running else _LONGEST_PAUSE)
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


def _in_main() -> bool:
    return threading.current_thread() is threading.main_thread()


def _exiting() -> bool:
    return exit.begun or (_in_main() and not threading.main_thread().is_alive())


def _may_give_eof(fars: Sequence[End]) -> bool:
    """An end that is closed here and gives no real EOF is open in some program that a worker has started."""
    return all(far.owner is not None and (far.holders or _exiting()) for far in fars)


def _died(worker: Worker, *, at_eof: bool = False) -> WorkerDied:
    if worker.ending is Ending.INTERRUPT and _in_main():
        time.sleep(0.5)  # If it was Ctrl-C, our own KeyboardInterrupt is on its way, and is the one error.
    worker.wait(_EXIT_WAIT)
    return printing.raised(worker, at_eof=at_eof)


def explain_break(end: End, error: BaseException, *, sending: bool) -> BaseException | None:
    """Return what to raise in place of a pipe error, or None if a send should just be dropped."""
    far = end.far
    if isinstance(error, WorkerDied) or "_winsafe_ending" in vars(error):
        return error
    if not far.holders or end.channel is not Channel.PIPE:
        if end.inherited is not None:
            vars(error)["_winsafe_ending"] = Ending.PIPE_CLOSED
        return error
    for worker in far.holders:
        worker.wait(_EXIT_WAIT, lambda: worker.said(News.CLOSED, far.token))  # noqa: B023
    failed = far.culprit()
    if _exiting() and exit.is_explained_elsewhere(far):
        if failed and failed.ending not in (Ending.INTERRUPT, Ending.PIPE_CLOSED, Ending.RELEASED):
            printing.show_now(failed, even_if_left_to_caller=True)
        log.debug(f"during exit, {far.holders[0].label()} could not be reached: {error!r}")
        return None if sending and _in_main() else printing.harmless(error)
    if failed:
        return _died(failed, at_eof=isinstance(error, EOFError))
    if (note := far.clean_end()) not in error.args:
        vars(error).setdefault("__notes__", []).append(note)
        if sys.version_info < (3, 11) and not error.args:  # Notes are not printed before 3.11.
            error.args = (note,)
    return error


# One `join()` with no timeout: free the worker if it can never end by itself, and report a long wait.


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
            seconds = min(seconds * 2, _LONGEST_PAUSE)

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
