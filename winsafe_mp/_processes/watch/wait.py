"""One blocked call on a pipe, a queue or a lock: raise once it is hopeless, and report it if it is long."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Sequence

from ... import _log
from ..._errors import WorkerDied
from ..crash import printing
from ..crash.record import Worker, living
from . import exit, survey, threads
from .peers import End
from .stall import Stall
from .survey import Steps
from .verdict import Snapshot, Verdict, judge

__all__ = ["Wait", "explain_break"]

_EXIT_WAIT = 3.0
_LONGEST_PAUSE = 30.0


class Wait(threads.Blocked):
    """Use it in a `with` block, and call `tick()` each time the call has waited in vain."""

    def __init__(self, *ends: End, forever: bool = True) -> None:
        super().__init__(ends)
        self._forever, self._thread = forever, threading.current_thread()
        self._fars = [end.far for end in ends]
        self._stall = Stall(ends[0].what)
        self._steps: Steps[None] | None = None
        self._proved = False
        self._culprit: Worker | None = None

    def __enter__(self) -> Wait:
        self._outer = threads.blocked.pop(threading.get_ident(), None)
        if self._forever:
            threads.blocked[threading.get_ident()] = self
        return self

    def __exit__(self, kind: object, error: object, frames: object) -> None:
        threads.blocked.pop(threading.get_ident(), None)
        if self._outer:
            threads.blocked[threading.get_ident()] = self._outer
        if self._forever:  # One with a timeout may be entered again, to go on with its proof.
            self._steps = None  # They refer to this object.
        if isinstance(error, KeyboardInterrupt):
            printing.note_interrupt()

    def tick(self) -> None:
        if self.hopeless():
            raise self.error()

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
            return False  # That is for the parent to judge.
        if self._thread.name == threads.FEEDER or (self._thread.daemon and self.ends[0].patient):
            return False  # The program does not wait for this thread, and may yet start what serves it.
        holders = {worker: "" for far in self._fars for worker in far.holders or far.possible_holders()}
        for worker in holders:
            worker.refresh()
            if worker.failed and not worker.raised:
                printing.expect(worker)
        if self._forever and not self._thread.daemon:
            self._stall.tick(holders)
        if self._steps is None:
            self._steps = self._judge(printing.source(sys.exc_info()[1]))
        next(self._steps, None)
        return False

    def _holding(self) -> list[Worker]:
        pairs = ((far, worker) for far in self._fars for worker in far.holders)
        return [each for far, each in pairs if each.exitcode is None and not each.said(f"closed{far.token}")]

    def _judge(self, handling: Worker | None) -> Steps[None]:
        """`handling` is for a `finally: envs.close()` that waits for replies which were read before."""
        awaited, seconds = frozenset(far.token for far in self._fars), 0.2
        while True:
            if self._holding():
                yield from survey.pause(1.0)  # Most waits are over by then.
            may_end = survey.failures() or not (self.ends[0].patient or self._holding())
            if may_end and not any(far.unseen() for far in self._fars):
                briefly = yield from survey.activities(self._holding(), "brief")
                if all(each.stuck or worker.ending for worker, each in briefly.items()):
                    first = yield from self._look(awaited, handling)
                    yield
                    if first and first == (yield from self._look(awaited, handling)):
                        self._proved, self._culprit = True, first[0]
                        return
                    seconds = min(seconds * 2, _LONGEST_PAUSE)
            yield from survey.pause(seconds)

    def _look(
        self, awaited: frozenset[int], handling: Worker | None
    ) -> Steps[tuple[Worker | None, object] | None]:
        possible = [each for far in self._fars for each in far.possible_holders()]
        alone = len(threads.blocked) <= 1 and all(each.exitcode is not None for each in possible)
        picture = yield from survey.picture([] if alone else living())
        culprit = picture.culprit(awaited) or handling
        verdict = judge(
            Snapshot(
                *(awaited, picture.here, tuple(picture.children.values()), picture.unseen),
                failed=culprit is not None,
                timed=not self._forever,
                patient=self.ends[0].patient,
                daemon=self._thread.daemon,
            )
        )
        if verdict is Verdict.WAIT or (verdict is Verdict.EOF and not _may_give_eof(self._fars)):
            return None
        return culprit, picture.signature()


def _in_main() -> bool:
    return threading.current_thread() is threading.main_thread()


def _exiting() -> bool:
    return exit.begun or (_in_main() and not threading.main_thread().is_alive())


def _may_give_eof(fars: Sequence[End]) -> bool:
    """An end that is closed here and gives no real EOF is open in some program that a worker has started."""
    return all(far.owner is not None and (far.holders or _exiting()) for far in fars)


def _died(worker: Worker) -> WorkerDied:
    if worker.ending == "interrupt" and _in_main():
        time.sleep(0.5)  # If it was Ctrl-C, our own KeyboardInterrupt is on its way, and is the one error.
    worker.wait(_EXIT_WAIT)
    return printing.raised(worker)


def explain_break(end: End, error: BaseException, *, sending: bool) -> BaseException | None:
    """Return what to raise in place of a pipe error, or None if a send should just be dropped."""
    far = end.far
    if isinstance(error, WorkerDied) or "_winsafe_ending" in vars(error) or end.what != "a pipe":
        return error
    if not far.holders:
        if end.inherited is not None:
            vars(error)["_winsafe_ending"] = "hangup"
        return error
    for worker in far.holders:
        worker.wait(_EXIT_WAIT, lambda: worker.said(f"closed{far.token}"))  # noqa: B023
    failed = far.culprit()
    if _exiting() and exit.is_no_news(far):
        if failed and failed.ending not in ("interrupt", "hangup", "released"):
            failed.advance("raise")
            printing.show(failed)
        _log.debug(f"during exit, {far.holders[0].label()} could not be reached: {error!r}")
        return None if sending and _in_main() else printing.harmless(error)
    if failed:
        return _died(failed)
    if (note := far.clean_end()) not in error.args:
        vars(error).setdefault("__notes__", []).append(note)
        if sys.version_info < (3, 11) and not error.args:  # Notes are not printed before 3.11.
            error.args = (note,)
    return error
