"""In a child: answer the parent's questions about what this process waits for, from the background thread.

Most workers are never asked, so the code that answers is loaded by the first question.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._base.background import background
from .._crash.recorder import Recorder
from .._crash.report import Ending, Notice, Question

if TYPE_CHECKING:
    from .activity import Retries

_NOT_FOR_THIS_THREAD = (Question.SILENCE, Question.DELIVERY)


def answer_parent(recorder: Recorder, parent_pid: int) -> None:
    recorder.say(Notice.LISTENING, background.sleep_until_woken(parent_pid))
    background.when_awake(_Responder(recorder).tick)


class _Responder:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._seen = {question: 0 for question in Question if question not in _NOT_FOR_THIS_THREAD}
        self._retries: Retries | None = None  # While a question waits for the blocked calls to try again.

    def tick(self) -> None:
        counters = self._recorder.report.counters()
        for question, seen in self._seen.items():
            if counters[question] > seen:
                self._seen[question] = counters[question]
                self._take(question)
        if self._retries:
            background.stay_awake()  # So that blocked calls try again soon, also for later questions.
            if self._retries.done():
                self._retries = None
                self._answer(Question.THREADS_AFTER_RETRY)

    def _take(self, question: Question) -> None:
        if question is Question.RELEASE:
            self._release()
        elif question is Question.THREADS_AFTER_RETRY:
            from .activity import Retries

            self._retries = self._retries or Retries()
        else:
            self._answer(question)

    def _answer(self, question: Question) -> None:
        if question is Question.STACK:
            from .stacks import position

            answer = position()
        else:
            from .activity import describe_for_parent

            answer = describe_for_parent(has_begun=self._recorder.has_begun)
        self._recorder.say(question, (self._seen[question], answer))

    def _release(self) -> None:
        """Make the waits that the parent has proved hopeless raise an error at their next check."""
        from .._base.errors import WorkerDied
        from .blocking import blocked

        self._recorder.report.refresh()
        serials, died = self._recorder.report.value(Question.RELEASE)
        for wait in list(blocked.values()):
            if wait.serial in serials:
                error = (
                    WorkerDied(*died) if died else EOFError("No process is left that could end this wait.")
                )
                vars(error)["_winsafe_ending"] = Ending.RELEASED
                wait.released = error
