"""What `restarts=` keeps track of: its budget, and what a rebuilt env needs to take over."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .. import _log
from .._processes import settle
from .group import EnvWorker, name_envs

__all__ = ["Failure", "Restarts"]

_SEED_STRIDE = 1_000_003  # A rebuilt env must not replay its predecessor's episodes, or a neighbour's.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 10.0


class Failure(NamedTuple):
    worker: EnvWorker
    envs: Sequence[int]  # Those to rebuild.
    needs_new_process: bool
    error: Callable[[], BaseException]


class Restarts:
    def __init__(self, budget: int) -> None:
        self.budget = self.left = budget
        self.seeds: dict[int, int] = {}
        self.last_observations: dict[int, Any] = {}

    def spend(self, failure: Failure) -> None:
        self.left -= 1
        error = failure.error()
        if failure.worker.lost and failure.worker.record:
            settle(failure.worker.record)  # The warning is its report.
        note = (
            f"Restarting {name_envs(failure.envs)} (restart {self.budget - self.left} of {self.budget}); "
            f"the episode counts as truncated. The cause:\n{error.__cause__ or error}"
        )
        _log.info(note)
        _log.warn(note, RuntimeWarning)

    @staticmethod
    def pause(failed_tries: int) -> float:
        """Seconds for a port, a licence or memory to become free again."""
        return min(_FIRST_PAUSE * 2.0 ** min(failed_tries - 1, 10), _LONGEST_PAUSE) if failed_tries else 0.0

    def takeover(self, index: int) -> tuple[Any, int | None]:
        """Return the arguments of `EnvRunner.resume`."""
        seed = self.seeds.get(index)
        seed = None if seed is None else int(seed) + _SEED_STRIDE * (self.budget - self.left)
        return self.last_observations.get(index), seed
