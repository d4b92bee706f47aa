"""`restarts=`: rebuild the envs that have failed, and have them take over, while the budget lasts."""

from __future__ import annotations

import copy
import time
from collections.abc import Iterable
from typing import Any

from .._base import log
from .._crash.printing import mark_reported
from .exchange import Exchange, PickledResults
from .group import EnvWorker, name_envs
from .messenger import CallKind, Failure, Messenger, PendingCall, Replies, Request

_SEED_STRIDE = 1_000_003  # A rebuilt env must not replay its predecessor's episodes, or a neighbour's.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 10.0  # Seconds for a port, a licence or memory to become free again.


class Restarts:
    def __init__(self, messenger: Messenger) -> None:
        self._messenger, self._budget = messenger, messenger.restarts_left
        self.seeds: dict[int, int] = {}
        self._last_observations: dict[int, Any] = {}

    def remember(self, exchange: Exchange, answers: PickledResults) -> None:
        self._last_observations = dict(enumerate(exchange.rows(copy.deepcopy(answers.observations))))

    def recover(
        self, call: PendingCall, failures: list[Failure], exchange: Exchange
    ) -> tuple[set[int], Replies]:
        """Rebuild the failed envs. Return their indices, and their replies to a step or a reset."""
        messenger, group = self._messenger, self._messenger.group
        new, replies, pause = set[int](), [], 0.0
        unready: dict[EnvWorker, set[int]] = {}  # The envs that are yet to be rebuilt, or to take over.
        try:
            while failures:
                for failure in failures:
                    self._spend(failure)
                    unready.setdefault(failure.worker, set()).update(failure.envs)
                    new.update(failure.envs)
                time.sleep(pause)
                pause = min(2 * pause or _FIRST_PAUSE, _LONGEST_PAUSE)
                if messenger.call is not call:
                    messenger.refuse(call.doing)
                replaced, failures = list({each.worker for each in failures if each.needs_new_process}), []
                for worker in replaced:
                    group.retire(worker, f"The worker of {name_envs(worker.envs)} had to be replaced.")
                messenger.start(replaced, failures)
                messenger.share(_without(failures, replaced), exchange.layout, failures)
                messenger.build(
                    {each: sorted(unready[each]) for each in _without(failures, unready)}, failures
                )
                answers = self._take_over(call, unready, exchange.slot, failures)
                unready = {each.worker: unready[each.worker] for each in failures}
                replies += [each for each in answers if group.worker_for[each[0]] not in unready]
        except BaseException:
            for worker in () if group.closed else unready:
                why = f"The restart of {name_envs(worker.envs)} did not finish. Make a new vector env."
                group.retire(worker, why)
            raise
        return new, replies

    def _spend(self, failure: Failure) -> None:
        self._messenger.restarts_left -= 1
        error = failure.error()
        if failure.worker.lost and failure.worker.record:
            mark_reported(failure.worker.record)  # The warning below reports it, so print nothing else.
        note = (
            f"Restarting {name_envs(failure.envs)} (restart {self._spent()} of {self._budget}); "
            f"the episode counts as truncated. The cause:\n{error.__cause__ or error}"
        )
        log.info(note)
        log.warn(note, RuntimeWarning)

    def _spent(self) -> int:
        return self._budget - self._messenger.restarts_left

    def _take_over(
        self, call: PendingCall, unready: dict[EnvWorker, set[int]], slot: int, failures: list[Failure]
    ) -> Replies:
        def ask(requests: Iterable[Request], slot: int | None) -> Replies:
            built = {index for worker in _without(failures, unready) for index in unready[worker]}
            workers = messenger.request([each for each in requests if each[0] in built], call.doing, slot)
            return messenger.gather(workers, call.doing, messenger.step_timeout, failures)

        messenger, envs = self._messenger, sorted(set[int]().union(*unready.values()))
        if call.kind is CallKind.STEP:
            return ask([self._resuming(index, "resume") for index in envs], slot)
        # An env that is not reset now must tell of its truncated episode in its next step.
        under_way = self._last_observations.keys() - {each[0] for each in call.requests if each[1] == "reset"}
        ask([self._resuming(index, "resume_in_next_step") for index in envs if index in under_way], None)
        return ask(call.requests, slot) if call.kind is CallKind.RESET else []

    def _resuming(self, index: int, method: str) -> Request:
        seed = self.seeds.get(index)
        seed = None if seed is None else int(seed) + _SEED_STRIDE * self._spent()
        return index, method, (self._last_observations.get(index), seed)


def _without(failures: list[Failure], workers: Iterable[EnvWorker]) -> list[EnvWorker]:
    return [worker for worker in workers if all(each.worker is not worker for each in failures)]
