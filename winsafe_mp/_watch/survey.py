"""In the parent: ask the children and this process what their threads do, without ever blocking.

The steps are generators, which a blocked call advances each time that it wakes.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from .._base.threads import HANDLER
from .._base.timer import Timer
from .._crash.children import living, remembered
from .._crash.record import Worker
from .._crash.report import Notice, Question
from . import activity
from .activity import Activity
from .ends import by_token
from .holders import culprit_of, is_out_of_sight
from .verdict import can_wake, usable_ends

T = TypeVar("T")
Steps = Generator[None, None, T]

# An idle child's wait may sleep 4 s before it tries again.
_ANSWER_SECONDS = {Question.THREADS: 3.0, Question.STACK: 3.0, Question.THREADS_AFTER_RETRY: 10.0}
_UNKNOWN = 0  # The token (number) for any pipe end that this process does not know.


class Survey(NamedTuple):
    """What the threads of this process and of each child do. `unseen` is as in `Situation`."""

    here: Activity
    children: dict[Worker, Activity]
    unseen: frozenset[int]

    def usable(self) -> frozenset[int]:
        return usable_ends([self.here, *self.children.values()], self.unseen)

    def asleep(self) -> dict[Worker, Activity]:
        """Return the children that cannot end, and that nothing can wake."""
        usable = self.usable()
        return {
            worker: each
            for worker, each in self.children.items()
            if each.stuck and not can_wake(each, usable)
        }

    def without_handlers(self) -> Survey:
        def without(one: Activity) -> Activity:
            return one._replace(running=tuple(each for each in one.running if not each.startswith(HANDLER)))

        children = {worker: without(each) for worker, each in self.children.items()}
        return Survey(without(self.here), children, self.unseen)

    def signature(self) -> object:
        """Return the waits that nothing can end. A survey takes time, so proof needs two that agree."""
        usable = self.usable()
        processes = [(None, self.here), *self.children.items()]
        return {
            name: (each.waits, each.feeding, each.awaited)
            for name, each in processes
            if each.awaited and not can_wake(each, usable)
        }

    def culprit(self, awaited: Iterable[int]) -> Worker | None:
        """Return a failed worker that had a pipe end or lock for which the caller or a stuck child waits."""
        theirs = (token for each in self.asleep().values() for token in each.awaited)
        ends = [end for token in (*awaited, *theirs) if (end := by_token.get(token))]
        forks = (each for end in ends for each in end.possible_holders() if each.failed)
        return next(filter(None, (culprit_of(end) for end in ends)), None) or next(forks, None)

    def running(self) -> list[str]:
        """Name what may yet act: in this process first, and then in the children."""
        healthy = {worker: one for worker, one in self.children.items() if not worker.ending}
        theirs = (f"{each} of {worker.label()}" for worker, one in healthy.items() for each in one.running)
        return [*self.here.running, *theirs]


def failures() -> bool:
    return any(each.failed for each in (*remembered(), *living()))


def pause(seconds: float) -> Steps[None]:
    """Yield until `seconds` have passed, or until a worker starts or ends."""
    timer, before = Timer(seconds), living()
    yield
    while not timer.expired() and living() == before:
        yield


def answers(workers: Iterable[Worker], question: Question) -> Steps[dict[Worker, Any]]:
    """Return each worker's answer, or None if it gave none: it is starting, holds the GIL, or has ended."""
    asked, timer = {worker: worker.ask(question) for worker in workers}, Timer(_ANSWER_SECONDS[question])
    while True:
        found = {worker: worker.answer(question, number) for worker, number in asked.items()}
        if timer.expired() or all(each or not _can_answer(worker) for worker, each in found.items()):
            return found
        yield


def _can_answer(worker: Worker) -> bool:
    worker.refresh()
    return worker.exitcode is None and worker.said(Notice.LISTENING)


def activities(workers: Iterable[Worker], question: Question) -> Steps[dict[Worker, Activity]]:
    found = yield from answers(workers, question)
    return {worker: _activity(worker, each) for worker, each in found.items() if worker.exitcode is None}


def _activity(worker: Worker, answer: Any) -> Activity:
    if answer is None or answer["is_starting"]:  # It may not have unpickled its pipes and locks yet.
        return Activity(frozenset(end.token for end in worker.ends), running=("a thread",))
    return _awaiting_far_ends(Activity(**answer["activity"]))


def _awaiting_far_ends(activity: Activity) -> Activity:
    """Replace each awaited pipe end by the pipe's other end, through which the wait can be ended."""
    ends = map(by_token.get, activity.awaited)
    return activity._replace(awaited=frozenset(end.far.token if end else _UNKNOWN for end in ends))


def proof(
    workers: Callable[[], Sequence[Worker]], conclude: Callable[[Survey], T | None]
) -> Steps[tuple[T, Survey] | None]:
    """Return what `conclude` finds in two surveys in a row that have the same waits, and the second."""
    first = yield from _take_survey(workers())
    if (found := conclude(first)) is None:
        return None
    waits = first.signature()
    yield
    second = yield from _take_survey(workers())
    return (found, second) if conclude(second) == found and second.signature() == waits else None


def _take_survey(workers: Sequence[Worker]) -> Steps[Survey]:
    """Ask `workers`. The other children are taken to be running."""
    retries = activity.Retries()
    children = yield from activities(workers, Question.THREADS_AFTER_RETRY)
    while not retries.done():
        yield
    children = {worker: children.get(worker) or _activity(worker, None) for worker in living()}
    ends = list(by_token.values())
    here = activity.look({end: end.token for end in ends})
    unseen = frozenset(end.token for end in ends if is_out_of_sight(end)) | {_UNKNOWN}
    return Survey(_awaiting_far_ends(here), children, unseen)
