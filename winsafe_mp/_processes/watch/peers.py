"""Who holds the far end of a pipe or queue, and what that means for a call that is blocked or broken."""

from __future__ import annotations

import itertools
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

from ... import _log
from ..._errors import WorkerDied
from ..crash import exit_codes, printing, recorder
from ..crash.record import Worker, living, renew_leases

__all__ = [
    "FEEDER",
    "STUCK_SECONDS",
    "TICK",
    "End",
    "Wait",
    "all_blocked",
    "any_children",
    "exiting",
    "has_other_threads",
]

TICK = 0.1  # Seconds between looks at the workers. A pipe that closes properly ends a wait at once.
CHILD_TICK = 0.5
STUCK_SECONDS = 1.5  # How long everyone must be waiting before that counts as a deadlock.
FEEDER = "QueueFeederThread"

_SUPERVISOR_GRACE = 2.0
_EXIT_WAIT = 3.0

_tokens = itertools.count(1)
_ends: weakref.WeakSet[End] = weakref.WeakSet()
# `cpython` adds to these: whether multiprocessing has begun its exit, and the pids of all children.
exit_checks: list[Callable[[], bool]] = []
child_listers: list[Callable[[], list[int]]] = []


def exiting() -> bool:
    return any(check() for check in exit_checks)


class End:
    """One end of a pipe, or a whole queue, which is its own far end."""

    def __init__(self, inherited: int | None = None) -> None:
        self.token = next(_tokens)
        self.inherited = inherited  # Its token in the parent, if this process was started with it.
        self.far = self
        self.holders: list[Worker] = []
        self.escaped = False  # Also held by a process that we cannot watch.
        self.open_here: Callable[[], bool] = lambda: False
        self.holds_lock: Callable[[int | None], bool] = lambda pid: False
        self.watch: Callable[[], None] = lambda: None  # Makes this end's calls tick.
        self.retire: Callable[[bool], None] = lambda hushed: None  # Prepares it for the interpreter's end.
        _ends.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # Plain `pickle` accepts a Connection, and must go on doing so.

    @property
    def tick(self) -> float:
        return TICK if self.inherited is None else CHILD_TICK

    def hand_to(self, worker: Worker | None) -> None:
        """Note a new holder, or with None that the end has gone somewhere unknown."""
        self._tell_parent("passed")
        if worker is None:
            self.escaped = True
            return
        for holder in self.holders:
            holder.refresh()
        # A holder that has been replaced is history. A queue's dead producers are not: they owe items.
        owed = [each for each in self.holders if self.far is self and each.failed and not each.raised]
        kept = [each for each in self.holders if not each.over or each in owed or self.holds_lock(each.pid)]
        self.holders = [*kept, worker]
        worker.awaited = True
        self.far.watch()

    def closing(self) -> None:
        if sys.exc_info()[1] is None:  # On the way out of an exception, the parent should wait for it.
            self._tell_parent("closed")

    def _tell_parent(self, kind: str) -> None:
        if self.inherited is not None and recorder.current:
            recorder.current.say(kind, self.inherited)

    def broken(self, error: BaseException, *, sending: bool) -> BaseException | None:
        """Return what to raise in place of a pipe error, or None if a send should just be dropped."""
        far = self.far
        if isinstance(error, WorkerDied) or getattr(error, "_winsafe_hangup", False) or not far.holders:
            if self.inherited is not None and not isinstance(error, WorkerDied):
                vars(error)["_winsafe_hangup"] = True
            return error
        for worker in far.holders:
            worker.wait(_EXIT_WAIT, lambda: worker.said("closed", far.token))  # noqa: B023
        failed = self.culprit()
        in_main = threading.current_thread() is threading.main_thread()
        if (exiting() or (in_main and not threading.main_thread().is_alive())) and self.has_no_news():
            if failed and failed.ending not in ("interrupt", "hangup"):
                printing.show(failed)
            _log.debug(f"during exit, {far.holders[0].label()} could not be reached: {error!r}")
            return None if sending and in_main else printing.harmless(error)
        if failed:
            return _died(failed)
        _add_note(error, self.clean_end())
        return error

    def has_no_news(self) -> bool:
        """During exit: is the far end gone for a reason that the user knows, or is told in another way?"""
        return any(
            each.failed or each.stopped_at_exit or each.report.interrupted for each in self.far.holders
        )

    def culprit(self) -> Worker | None:
        far = self.far
        failed = [worker for worker in far.holders if worker.failed]
        return min(failed, key=lambda worker: worker.said("closed", far.token), default=None)

    def clean_end(self) -> str:
        worker = self.far.holders[-1]
        if worker.exitcode is None:
            return f"{worker.label()} closed its end of the pipe."
        how = "was stopped by terminate() or kill()" if worker.stopped else "ended normally"
        code = exit_codes.describe(worker.exitcode)
        return f"{worker.label()} {how}, with {code}, and will send nothing more."


class Wait:
    """One blocked call. Call `tick()` each time it has waited in vain; that raises once it is hopeless."""

    def __init__(self, end: End, *, forever: bool = True) -> None:
        self._end, self._forever = end, forever
        self._ticks = 0
        self._hopeless_since: float | None = None
        self._stuck_since: float | None = None
        self._flagged = False

    def __enter__(self) -> Wait:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._flagged and recorder.current:
            recorder.current.set_blocked(False)

    def tick(self) -> None:
        if verdict := self.verdict():
            raise verdict()

    def verdict(self) -> Callable[[], BaseException] | None:
        """Return a maker of the error to raise, if nothing can come any more."""
        self._ticks += 1
        if self._end.far.holders:
            return self._look_at_workers()
        me = recorder.current
        if self._end.inherited is None or me is None or not self._forever:
            return None
        if not self._flagged and (threading.current_thread() is threading.main_thread() or exiting()):
            self._flagged = True
            me.set_blocked(True)
        # With a dead parent, a sibling may still be talking. Only one that hung up has ruled that out.
        return _parent_gone if me.hung_up() or (exiting() and me.abandoned()) else None

    def _look_at_workers(self) -> Callable[[], BaseException] | None:
        end, far, now = self._end, self._end.far, time.monotonic()
        if self._ticks % 4 == 1:
            renew_leases()
        for worker in far.holders:
            worker.refresh()
        if far.escaped or any(worker.said("passed", far.token) for worker in far.holders):
            return None
        holding = [each for each in far.holders if not each.over and not each.said("closed", far.token)]
        if all(worker.ending for worker in holding):
            for worker in holding:
                worker.take()
        failed = end.culprit()
        if failed and not holding:
            # Never at first sight: the worker's last message may have arrived since we looked. And if the
            # end is open here too, another thread may be about to hand it to a replacement.
            grace = _SUPERVISOR_GRACE if far.open_here() and has_other_threads() else 0.0
            since, self._hopeless_since = self._hopeless_since, self._hopeless_since or now
            return partial(_died, failed) if since is not None and now - since >= grace else None
        self._hopeless_since = None
        # A `finally: envs.close()` waits for replies that its failed step has already read.
        handling = printing.source(sys.exc_info()[1])
        failed = failed or handling
        if not self._forever or (holding and not failed):
            return None
        if (has_other_threads() and not handling) or not all_blocked():
            self._stuck_since = None
            return None
        self._stuck_since = self._stuck_since or now
        if now - self._stuck_since < STUCK_SECONDS:
            return None
        return partial(_died, failed) if failed else lambda: EOFError(end.clean_end())


def retire_ends() -> None:
    for end in list(_ends):
        end.retire(end.has_no_news())


def has_other_threads() -> bool:
    me = threading.current_thread()
    return any(each is not me and each.name != FEEDER and each.is_alive() for each in threading.enumerate())


def any_children() -> bool:
    return any(lister() for lister in child_listers)


def all_blocked() -> bool:
    """Is every child waiting for a message that only this process or another such child could send?"""
    workers = living()
    known = {worker.pid for worker in workers}
    if any(pid not in known for lister in child_listers for pid in lister()):
        return False
    return not any(end.escaped for end in list(_ends)) and all(
        each.ending or each.blocked for each in workers
    )


def _died(worker: Worker) -> WorkerDied:
    if worker.ending == "interrupt" and threading.current_thread() is threading.main_thread():
        time.sleep(0.5)  # If it was Ctrl-C, our own KeyboardInterrupt is on its way, and is the one error.
    worker.wait(_EXIT_WAIT)
    return printing.raised(worker)


def _parent_gone() -> EOFError:
    error = EOFError("The parent process is exiting, and will neither send nor read any more.")
    vars(error)["_winsafe_hangup"] = True
    return error


def _add_note(error: BaseException, note: str) -> None:
    if note not in error.args:
        vars(error).setdefault("__notes__", []).append(note)
        if sys.version_info < (3, 11) and not error.args:  # Notes are not printed before 3.11.
            error.args = (note,)


def _forget_after_fork() -> None:
    for end in list(_ends):
        end.holders, end.inherited = [], None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_after_fork)
