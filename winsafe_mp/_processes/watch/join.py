"""One `join()` with no timeout: free the worker if it can never end by itself, and report a long wait."""

from __future__ import annotations

import json
import threading

from ... import _log
from ..crash import printing
from ..crash.record import Worker, living
from . import exit, survey, threads
from .peers import TICK, by_token
from .stall import Stall
from .survey import Picture, Steps

__all__ = ["Join", "join_feeder", "warn_undelivered"]

_LONGEST_PAUSE = 30.0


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
        printing.take_failures()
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
            brief = (yield from survey.activities([worker], "brief")).get(worker)
            if not (brief and brief.stuck and (brief.feeding or exit.begun or survey.failures())):
                seconds = min(seconds * 2, 2.0)
                continue
            first = yield from survey.picture(living())
            if worker in first.asleep():
                second = yield from survey.picture(living())
                if (
                    worker in second.asleep()
                    and first.signature() == second.signature()
                    and self._act(second)
                ):
                    seconds = 0.5
                    continue
            seconds = min(seconds * 2, _LONGEST_PAUSE)

    def _act(self, picture: Picture) -> bool:
        asleep = picture.asleep()
        mine = asleep[self._worker]
        if not mine.waits and not mine.feeding:
            return False
        if not mine.waits:  # All that keeps it is the items that it has queued.
            awaited = {token for each in asleep.values() if each.feeding for token in each.awaited}
            ends = [end for token in awaited if (end := by_token.get(token)) and end.what == "a queue"]
            readers = {end.token for end in ends if getattr(end.owner, "readable", False)} - self.unread
            if readers and not exit.begun:
                self.unread |= readers
            else:
                if all(end.patient for end in ends):  # Our own queue counts its items, and warns by itself.
                    warn_undelivered(f"Items that {self._worker.label()}")
                _release(self._worker, mine.feeding, None)
            return True
        culprit = picture.culprit(())
        # With no failure, a thread that runs may be doing the program's work, and end it in its own way.
        busy = any(each.busy for each in (picture.here, *asleep.values())) and exit.uncaught() is None
        if not culprit and (not exit.begun or busy):
            return False
        if culprit:
            culprit.advance("fail")
            printing.show(culprit)
        for worker, activity in asleep.items():
            _release(worker, activity.waits, None if exit.begun else culprit)
        return True


def _release(worker: Worker, waits: frozenset[int], culprit: Worker | None) -> None:
    _log.info(f"{worker.label()} waits for something that cannot come, so its wait is ended")
    died = culprit and culprit.error().__reduce__()[1]
    worker.report.append("release", json.dumps([list(waits), died]))
    worker.ask("release")


def join_feeder(feeder: threading.Thread) -> None:
    """At exit, after the children: wait for a queue's last items to be sent, unless nobody can read them."""
    while feeder.is_alive():
        feeder.join(TICK)
        if wait := threads.blocked.get(feeder.ident or 0):
            far = wait.ends[0].far
            if far.unseen() or any(each.exitcode is None for each in far.possible_holders()):
                return
            others = threads.look({far: far.token}, walk_main=False, walk_others=True, skip=feeder.ident)
            if others.running or others.blocked:
                return
            if far.patient:
                warn_undelivered("Items that this process")
            wait.released = EOFError()
            return


def warn_undelivered(items: str) -> None:
    _log.warn(
        f"{items} put on a queue were never delivered: no process is left to read them. "
        "winsafe_mp.shutdown(processes, [queue]) collects what is still queued.",
        RuntimeWarning,
    )
