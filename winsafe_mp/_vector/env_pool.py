"""Step, reset and call a set of envs in worker processes, and rebuild those that fail if asked to."""

from __future__ import annotations

import contextlib
import copy
import multiprocessing.util
import pickle
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from .. import _log
from .._pickling.explain import explain
from .._pickling.picklers import dumps_by_value
from .._processes import settle
from .._settings import check_count, check_seconds
from .buffers import FIRST, FLAGS, REWARD_TYPES, tree_of
from .control import NO_ENV
from .exchange import Exchange
from .group import EnvWorker, WorkerGroup, name_envs
from .worker import WorkerArguments, serve
from .worker_spec import WorkerSpec

__all__ = ["START_TIMEOUT", "Answers", "EnvPool"]

START_TIMEOUT = 600.0
_SEED_STRIDE = 1_000_003  # A rebuilt env must not replay its predecessor's episodes, or a neighbour's.

Calls = Mapping[int, tuple[str, dict[str, Any]]]
_Failure = tuple[EnvWorker, int, Callable[[], BaseException]]  # With NO_ENV, the whole worker failed.


class Answers:
    """What did not fit in the shared arrays, by env index."""

    def __init__(self) -> None:
        self.observations: dict[int, Any] = {}
        self.scalars: dict[int, tuple[Any, Any, Any]] = {}
        self.extras: dict[int, tuple[Any, ...]] = {}


_NOTHING = Answers()


class EnvPool:
    def __init__(
        self,
        owner: object,
        env_fns: Iterable[Any],
        runner: Callable[[Any], object],
        method: str | None,
        *,
        workers: int | None,
        start_timeout: float | None,
        step_timeout: float | None,
        initializer: Callable[[], object] | None,
        restarts: int,
        import_main: bool,
        concurrency: int | None = None,
    ) -> None:
        """Start the workers and build the envs. They are closed when `owner` is collected, at the latest."""
        if not isinstance(env_fns, Iterable) or isinstance(env_fns, str):
            raise TypeError(f"env_fns must be a list of functions that each build an env, not {env_fns!r}.")
        factories = list(env_fns)
        if not factories:
            raise ValueError("env_fns is empty. Give one function per env.")
        count = self.count = len(factories)
        size = count if workers is None else min(check_count(workers, "workers", 1), count)
        self._start_timeout = None if start_timeout is None else check_seconds(start_timeout, "start_timeout")
        self._step_timeout = None if step_timeout is None else check_seconds(step_timeout, "step_timeout")
        self._restarts, self._restarted = check_count(restarts, "restarts", 0), 0
        self._spec = WorkerSpec(factories, method, initializer, import_main)
        self._preparation = pickle.dumps(("prepare", self._spec.preparation, runner))
        self._permits = concurrency and self._spec.context.BoundedSemaphore(concurrency)
        self._group = WorkerGroup(
            [range(count * each // size, count * (each + 1) // size) for each in range(size)]
        )
        self._worker_of = [worker for worker in self._group.workers for _ in worker.envs]
        self.processes: list[Any] = [None] * size
        self._seeds: dict[int, int] = {}
        self._last: dict[int, Any] = {}
        self._calls: Calls | None = None  # None while stepping.
        self._called: tuple[str, list[int]] = "", []
        # Ahead of multiprocessing's own exit, which would terminate the workers with their envs unclosed.
        multiprocessing.util.Finalize(owner, self._group.close, exitpriority=200)
        try:
            self.spaces = self._start(self._group.workers)
        except BaseException:
            self._group.close(quietly=True)  # Workers that are cut off while they start are no news.
            raise

    def close(self, timeout: float | None = None) -> None:
        self._group.close(timeout)

    # Starting

    def _start(self, workers: Sequence[EnvWorker]) -> list[tuple[Any, Any]]:
        for worker in workers:
            group = self._group
            arguments = WorkerArguments(
                worker.number,
                len(group.workers),
                worker.envs,
                group.memory,
                group.region,
                worker.go,
                worker.done,
                self._permits,
                self._spec.inheritance,
            )
            group.start(
                worker, self._spec.process(serve, arguments, name_envs(worker.envs), group.fork_server)
            )
            self.processes[worker.number] = worker.process
        self._ask(dict.fromkeys(workers, self._preparation), "the start", self._start_timeout)
        return self._build({worker: worker.envs for worker in workers})

    def _build(self, envs: Mapping[EnvWorker, Sequence[int]]) -> list[tuple[Any, Any]]:
        messages = {
            worker: pickle.dumps(("build", {index: self._spec.factory(index) for index in indices}))
            for worker, indices in envs.items()
        }
        built = self._ask(messages, "the factory call", self._start_timeout)
        return [pickle.loads(data) for _, data in sorted(built)]

    def share(self, observation_space: Any, action_space: Any, *, depth: float, cast: bool) -> None:
        """Lay out the shared arrays. Spaces that nest deeper than `depth` are pickled."""
        trees = tree_of(observation_space, depth), tree_of(action_space, depth if depth > 1 else 0)
        self.exchange = Exchange(self._group.memory, self.count, *trees, cast=cast)
        self._send_layout(self._group.workers)

    def _send_layout(self, workers: Sequence[EnvWorker]) -> None:
        self._layout_sent = False
        message = pickle.dumps(("layout", self.exchange.layout))
        self._ask(dict.fromkeys(workers, message), "the set-up of shared memory", self._start_timeout)
        self._layout_sent = True

    # Talking

    def _require_open(self) -> None:
        if self._group.closed:
            raise ValueError("This vector env is closed. Make a new one.")

    def _send(
        self, messages: Mapping[EnvWorker, bytes], doing: str, timeout: float | None, slot: int = 0
    ) -> None:
        self._require_open()
        for worker, message in messages.items():
            self._group.send(worker, message, doing, timeout, slot)

    def _gather(
        self,
        workers: Iterable[EnvWorker],
        doing: str,
        timeout: float | None,
        until: float | None = None,
        failures: list[_Failure] | None = None,
    ) -> list[tuple[int, bytes]]:
        """Return the replies by env. The first failure is raised at once, unless `failures` takes it."""
        results = []
        for worker in self._group.finishing(workers, doing, timeout, until):
            found: list[_Failure] = []
            for index, succeeded, body in self._group.reply(worker, doing, timeout):
                if succeeded:
                    results.append((index, body))
                else:
                    who = name_envs(worker.envs if index == NO_ENV else [index])
                    found.append((worker, index, partial(body.rebuild, who, doing)))
            if worker.lost:
                found.append((worker, NO_ENV, worker.lost))
            for failure in found:
                if failures is None or self._restarted + len(failures) >= self._restarts:
                    raise failure[2]()
                failures.append(failure)
        return results

    def _ask(
        self, messages: Mapping[EnvWorker, bytes], doing: str, timeout: float | None
    ) -> list[tuple[int, bytes]]:
        self._send(messages, doing, timeout)
        return self._gather(messages, doing, timeout)

    # Steps and resets

    def _get_ready(self) -> None:
        """Wait out a call that nobody waited for, then bring the layout up to date."""
        workers = self._group.workers
        self._require_open()
        for _ in self._group.finishing(workers, "an earlier call", self._step_timeout):
            pass
        if self.exchange.wanted:
            self._layout_sent = False
            self.exchange.switch(self.exchange.wanted)
        if not self._layout_sent:
            self._send_layout([worker for worker in workers if not worker.lost])

    def step_async(self, actions: Any, split: Callable[[Any], Iterable[Any]]) -> None:
        """`split` turns the batch into one action per env, if it cannot go through shared memory."""
        group, exchange = self._group, self.exchange
        if exchange.wanted or group.closed or not self._layout_sent or not group.idle():
            self._get_ready()
        self._calls = None
        if exchange.put_actions(actions):
            group.order_step(exchange.choose_slot())
            return
        each = list(split(actions))
        if len(each) != self.count:
            raise ValueError(
                f"step() needs one action for each of the {self.count} envs, and got {len(each)}."
            )
        messages = {
            worker: _dumps("step", each[worker.envs.start : worker.envs.stop]) for worker in group.workers
        }
        self._send(messages, "step()", self._step_timeout, exchange.choose_slot())

    def observe_async(self, calls: Calls) -> None:
        """Call, for every env, a method that gives an observation, such as `reset`."""
        self._get_ready()
        self._calls = calls
        self._seeds.update(
            {index: seed for index, call in calls.items() if (seed := call[1].get("seed")) is not None}
        )
        self._observe(calls, self.exchange.choose_slot())

    def _observe(self, calls: Calls, slot: int) -> list[EnvWorker]:
        workers = list(dict.fromkeys(self._worker_of[index] for index in calls))
        messages = {
            worker: _dumps("observe", {index: calls[index] for index in worker.envs if index in calls})
            for worker in workers
        }
        self._send(messages, "reset()", self._step_timeout, slot)
        return workers

    def wait(self, timeout: float | None = None) -> Answers:
        """Finish a step or a reset. Raises `NotYet` after `timeout` seconds."""
        if timeout is None and self._group.done_without_replies() and not self._restarts:
            return _NOTHING
        until = None if timeout is None else time.monotonic() + timeout
        doing, answers = "step()" if self._calls is None else "reset()", Answers()
        workers: Sequence[EnvWorker] = self._group.unfinished_or_with_replies()
        while workers:
            failures: list[_Failure] = []
            for index, data in self._gather(workers, doing, self._step_timeout, until, failures):
                self._unpack(index, data, answers)
            if not failures:
                break
            again = {
                index: self._second_try(index) for failure in failures for index in self._restart(*failure)
            }
            for index in again:
                for kept in (answers.observations, answers.scalars, answers.extras):
                    kept.pop(index, None)
            workers = self._observe(again, self.exchange.slot)
        if self._restarts:
            self._last = copy.deepcopy(dict(enumerate(self.rows(answers))))
        return answers

    def _unpack(self, index: int, data: bytes, answers: Answers) -> None:
        try:
            observation, scalars, extra = pickle.loads(data)
        except Exception as error:
            raise pickle.UnpicklingError(
                f"What env {index} returned cannot be unpickled: {error!r}"
            ) from error
        if observation:
            answers.observations[index] = observation[0]
        if scalars:
            answers.scalars[index] = scalars
        if extra:
            answers.extras[index] = extra

    def rows(self, answers: Answers) -> list[Any]:
        """Return each env's observation, for a batch that cannot be taken from shared memory whole."""
        pickled = answers.observations
        return [
            pickled[index] if index in pickled else self.exchange.row(index) for index in range(self.count)
        ]

    def scalars(self, answers: Answers) -> list[tuple[Any, ...]]:
        """Return the rewards, the first flags and the second flags, as the envs gave them."""
        buffers = self.exchange.buffers
        stored = zip(
            buffers.rewards.tolist(), buffers.reward_types.tolist(), buffers.flags.tolist(), strict=True
        )
        rows = [
            answers.scalars.get(index) or (REWARD_TYPES[kind](reward), bool(flags & FIRST), FLAGS[flags])
            for index, (reward, kind, flags) in enumerate(stored)
        ]
        return list(zip(*rows, strict=True))

    # Restarts

    def _restart(
        self, worker: EnvWorker, index: int, make_error: Callable[[], BaseException]
    ) -> Sequence[int]:
        """Rebuild one env, or a whole worker. Return the envs that are new."""
        self._restarted += 1
        envs = worker.envs if index == NO_ENV or worker.lost else [index]
        error = make_error()
        if worker.lost and worker.record:
            settle(worker.record)  # The warning is its report.
        note = (
            f"Restarting {name_envs(envs)} (restart {self._restarted} of {self._restarts}); "
            f"the episode counts as truncated. The cause:\n{error.__cause__ or error}"
        )
        _log.info(note)
        _log.warn(note, RuntimeWarning)
        if index == NO_ENV or worker.lost:
            if self._permits:
                with contextlib.suppress(ValueError):  # It held none.
                    self._permits.release()
            self._start([worker])
            self._send_layout([worker])
        else:
            self._build({worker: envs})
        return envs

    def _second_try(self, index: int) -> tuple[str, dict[str, Any]]:
        if self._calls is not None and self._calls[index][0] == "reset":
            return self._calls[index]
        seed = self._seeds.get(index)
        seed = None if seed is None else int(seed) + _SEED_STRIDE * self._restarted
        if self._calls is not None:
            return "reset", {"seed": seed}
        return "resume", {"last_observation": self._last.get(index), "seed": seed}

    # Attributes and methods

    def call_async(self, method: str, calls: Iterable[tuple[int, tuple[Any, ...]]], doing: str) -> None:
        """Call a method of the runner with the given arguments for each given env."""
        by_worker: dict[EnvWorker, list[tuple[int, bytes]]] = {}
        indices, pickles = [], {}
        for index, arguments in calls:
            if not -self.count <= index < self.count:
                raise IndexError(f"There is no env {index}: this vector env has {self.count}.")
            if id(arguments) not in pickles:
                pickles[id(arguments)] = arguments, _dumps(*arguments)
            indices.append(int(index) % self.count)
            by_worker.setdefault(self._worker_of[index], []).append((indices[-1], pickles[id(arguments)][1]))
        self._called = doing, indices
        messages = {worker: pickle.dumps(("call", method, each)) for worker, each in by_worker.items()}
        self._send(messages, doing, self._step_timeout)

    def call_wait(self, timeout: float | None = None) -> list[Any]:
        doing, indices = self._called
        workers = dict.fromkeys(self._worker_of[index] for index in indices)
        until = None if timeout is None else time.monotonic() + timeout
        replies: dict[int, list[bytes]] = {}
        for index, data in self._gather(workers, doing, self._step_timeout, until):
            replies.setdefault(index, []).append(data)
        return [pickle.loads(replies[index].pop(0)) for index in indices]

    def call(self, method: str, arguments: tuple[Any, ...], indices: Iterable[int], doing: str) -> list[Any]:
        self.call_async(method, ((index, arguments) for index in indices), doing)
        return self.call_wait()


def _dumps(*parts: object) -> bytes:
    """Pickle a message. The workers have not imported the script, so what it defines goes by value."""
    try:
        data = pickle.dumps(parts, pickle.HIGHEST_PROTOCOL)
        if b"__main__" not in data:
            return data
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        _log.debug(f"plain pickle refused a message, so cloudpickle takes it: {error!r}")
    try:
        return dumps_by_value(parts)
    except Exception as error:
        explain(error, [("arguments", parts)], "cloudpickle", at_start=False, carried=())
        raise
