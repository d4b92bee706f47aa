"""Say who waits for whom, when a wait is long and there is no proof that it is hopeless."""

from __future__ import annotations

import textwrap
import threading
from collections.abc import Collection, Mapping
from typing import Any

from .._base import log
from .._base.settings import settings
from .._base.timer import Timer
from .._crash import exit_codes
from .._crash.children import living
from .._crash.record import Worker
from .._crash.report import Question
from . import survey
from .survey import Steps

_BACK_OFF = 4
_IDLE_CPU = 0.05  # CPU seconds per second below which a worker is idle. Its answers to us take some.
_MOST_STACKS = 4


class Stall:
    """Call `tick()` at least once a second while the wait lasts.

    Args:
        for_work: The wait is for work to end, as in `join()`, so a busy worker is not reported.
        thread: The one that waits, if not the one that calls `tick()`.
    """

    def __init__(self, what: str, *, for_work: bool = False, thread: threading.Thread | None = None) -> None:
        self._what, self._for_work, self._thread = what, for_work, thread
        self._timer = Timer(settings.stall_report)
        self._workers: Mapping[Worker, str] = {}
        self._steps: Steps[None] | None = None

    def tick(self, workers: Mapping[Worker, str]) -> None:
        """Report the wait if due. `workers` maps each awaited one to a name for it, such as "env 3"."""
        if settings.stall_report and self._timer.expired() and workers:
            self._workers = workers
            self._steps = self._steps or self._report()
            if next(self._steps, True):
                self._steps = None

    def _report(self) -> Steps[None]:
        alive = [each for each in self._workers if each.exitcode is None]
        if self._for_work:
            stuck = yield from stuck_among(living())
            # A worker that waits for a message is reported only if all are stuck: one may yet send it.
            all_stuck = len(stuck) == len(living())
            found = {each: stuck[each] for each in alive if each in stuck}
            found = {
                each: answer for each, answer in found.items() if all_stuck or not answer["waits_for_peer"]
            }
            if not found:
                self._timer.seconds += settings.stall_report
                return
        else:
            found = yield from survey.answers(alive, Question.STACK)
        silent = [each for each, answer in found.items() if not answer and each.signal_for_stack()]
        if silent:
            yield from survey.pause(0.3)
        by_stack: dict[str, list[Worker]] = {}
        for worker, answer in found.items():
            worker.refresh()
            stack = answer["text"] if answer else worker.report.dumps.strip() if worker in silent else ""
            if worker.exitcode is None:
                by_stack.setdefault(stack, []).append(worker)
        log.tell(self._text(by_stack))
        self._timer.seconds *= _BACK_OFF

    def _text(self, by_stack: dict[str, list[Worker]]) -> str:
        thread = self._thread or threading.current_thread()
        who = "This process" if thread is threading.main_thread() else f"Thread {thread.name!r}"
        where = "in" if self._what.endswith(")") else "on"
        lines = [f"{who} has waited {self._timer.elapsed:.0f} s {where} {self._what}, and goes on waiting."]
        # The stack that the fewest workers have is the likely cause, so it comes first.
        groups = sorted(by_stack.items(), key=lambda group: len(group[1]))
        for stack, workers in groups[:_MOST_STACKS]:
            names = ", ".join(self._name(each) for each in workers)
            if stack:
                lines += [f"It waits for {names}, now here:", textwrap.indent(stack, "  ")]
            else:
                lines.append(
                    f"It waits for {names}, with no stack to show: still starting, or in native code."
                )
        if rest := sum(len(workers) for _, workers in groups[_MOST_STACKS:]):
            lines.append(f"It also waits for {rest} more.")
        ended = [each for each in self._workers if each.exitcode is not None and (each.failed or not groups)]
        for worker in ended[-_MOST_STACKS:]:
            code = exit_codes.describe(worker.exitcode or 0)
            lines.append(
                worker.error().summary if worker.failed else f"{self._name(worker)} ended with {code}."
            )
        if ended and not groups:
            lines.append("No worker is left to end this wait. Only another thread or program still could.")
        lines.append(
            "If it is stuck, press Ctrl-C. If it is only slow, raise stall_report= (--stall-report)."
        )
        return "\n".join(lines)

    def _name(self, worker: Worker) -> str:
        given = self._workers.get(worker)
        return f"{given} in {worker.label()}" if given else worker.label()


def stuck_among(workers: Collection[Worker]) -> Steps[dict[Worker, Any]]:
    """Return the answers of the workers that stay in one place for a second, and neither work nor sleep."""
    first = yield from survey.answers(workers, Question.STACK)
    timer = Timer(1.0)
    while not timer.expired():
        yield
    second = yield from survey.answers(workers, Question.STACK)
    return {
        worker: now
        for worker, now in second.items()
        if now
        and (then := first[worker])
        and now["place"] == then["place"]
        and now["cpu"] - then["cpu"] < _IDLE_CPU
        and not now["pausing"]
    }
