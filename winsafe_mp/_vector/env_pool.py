"""Step, reset and call a set of envs in worker processes, and rebuild those that fail if asked to."""

from __future__ import annotations

import multiprocessing.util
import pickle
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .._base import values
from .._base.capacity import usable_cores
from .buffers import tree_of
from .exchange import NOTHING, Exchange, PickledResults
from .group import EnvWorker, NotYet, WorkerGroup
from .messenger import CallKind, Failure, Messenger, PendingCall, Replies, Request
from .restarts import Restarts
from .worker_spec import WorkerSpec

START_TIMEOUT = 600.0


class EnvPool:
    def __init__(
        self,
        owner: object,
        env_fns: Iterable[Any],
        runner: Callable[[Any], object],
        method: str | None,
        *,
        workers: int | str | None,
        start_timeout: float | None,
        step_timeout: float | None,
        initializer: Callable[[], object] | None,
        restarts: int,
        import_main: bool,
        concurrency: int | None = None,
        interrupt_is_death: bool = False,
    ) -> None:
        """Start the workers and build the envs. They are closed when `owner` is collected, at the latest.

        With `interrupt_is_death`, an env's `KeyboardInterrupt` is raised as `WorkerDied`.
        """
        if not isinstance(env_fns, Iterable) or isinstance(env_fns, str):
            raise TypeError(f"env_fns must be a list of functions that each build an env, not {env_fns!r}.")
        factories = list(env_fns)
        if not factories:
            raise ValueError("env_fns is empty. Give one function per env.")
        self.count, size = len(factories), _count_workers(workers, len(factories))
        start_timeout = None if start_timeout is None else values.seconds(start_timeout, "start_timeout")
        step_timeout = None if step_timeout is None else values.seconds(step_timeout, "step_timeout")
        restarts = values.count(restarts, "restarts")
        spec = WorkerSpec(factories, method, initializer, import_main)
        group = WorkerGroup(spec, self.count, size, concurrency)
        messenger = self._messenger = Messenger(
            *(group, spec, runner),
            start_timeout=start_timeout,
            step_timeout=step_timeout,
            restarts=restarts,
            interrupt_is_death=interrupt_is_death,
        )
        self.processes, self._restarts = messenger.processes, Restarts(messenger)
        # Ahead of multiprocessing's own exit, which would terminate the workers with their envs unclosed.
        self._finalizer = multiprocessing.util.Finalize(owner, group.close, exitpriority=200)
        try:
            messenger.start(group.workers)
            built = messenger.build({worker: worker.envs for worker in group.workers})
            self.spaces = [pickle.loads(data) for _, data in sorted(built)]
        except BaseException:
            self.close(quietly=True)  # Do not warn of workers that are stopped while they start.
            raise

    def share(self, observation_space: Any, action_space: Any, *, depth: float, cast: bool) -> None:
        """Lay out the shared arrays, before any call. Spaces that nest deeper than `depth` are pickled."""
        group = self._messenger.group
        trees = tree_of(observation_space, depth), tree_of(action_space, depth if depth > 1 else 0)
        self.exchange = Exchange(group.memory, self.count, *trees, cast=cast)
        self._messenger.share(group.workers, self.exchange.layout)

    def close(self, timeout: float | None = None, *, quietly: bool = False) -> None:
        if not self._messenger.closed:
            try:
                self._messenger.close(timeout, quietly=quietly)
            finally:  # Shared memory holds descriptors, and a sweep may keep its closed vector envs.
                self._finalizer.cancel()
                vars(self).pop("exchange", None)

    def _begin(self, kind: CallKind, doing: str, requests: Sequence[Request] = ()) -> PendingCall:
        """Begin a call: wait for any earlier one that is unfinished, and update the shared arrays' layout."""
        messenger = self._messenger
        if messenger.closed:
            raise ValueError("This vector env is closed. Make a new one.")
        call = messenger.call = PendingCall(kind, doing, requests)
        group, exchange = messenger.group, self.exchange
        if not group.idle():
            group.wait_for(group.workers, "an earlier call", messenger.step_timeout)
        if exchange.wanted:
            exchange.switch(exchange.wanted)
            # Deaths are collected and dropped here, since the call itself will find the dead workers too.
            messenger.share(group.workers, exchange.layout, [], deaths_only=True)
            exchange.wanted = None
        return call

    def step_async(self, actions: Any, split: Callable[[Any], Iterable[Any]]) -> None:
        """Start a step. `split` gives one action per env, if the batch cannot use shared memory."""
        call = self._begin(CallKind.STEP, "step()")
        slot = self.exchange.choose_slot()
        if self.exchange.put_actions(actions):
            self._messenger.group.order_step(slot)
        else:
            each = list(split(actions))
            if len(each) != self.count:
                raise ValueError(
                    f"step() needs one action for each of the {self.count} envs, and got {len(each)}."
                )
            self._messenger.send_actions(each, slot)
        call.sent = True

    def reset_async(self, arguments: Sequence[dict[str, Any] | None]) -> None:
        """Reset each env with its keyword arguments. With None, it only repeats its observation."""
        requests: list[Request] = [
            (index, "keep", ()) if each is None else (index, "reset", (each,))
            for index, each in enumerate(arguments)
        ]
        call = self._begin(CallKind.RESET, "reset()", requests)
        for index, each in enumerate(arguments):
            if each and each.get("seed") is not None:
                self._restarts.seeds[index] = each["seed"]
        self._messenger.request(requests, call.doing, self.exchange.choose_slot())
        call.sent = True

    def call_async(self, method: str, calls: Iterable[tuple[int, tuple[Any, ...]]], doing: str) -> None:
        """Call a method of the runner with the given arguments for each given env."""
        requests = []
        for index, arguments in calls:
            if not -self.count <= index < self.count:
                raise IndexError(f"There is no env {index}: this vector env has {self.count}.")
            requests.append((int(index) % self.count, method, arguments))
        call = self._begin(CallKind.OTHER, doing, requests)
        call.workers = self._messenger.request(requests, doing)
        call.sent = True

    def call(self, method: str, arguments: tuple[Any, ...], indices: Iterable[int], doing: str) -> list[Any]:
        self.call_async(method, ((index, arguments) for index in indices), doing)
        return self.call_wait()

    def can_wait_for(self, kind: CallKind) -> bool:
        """Is a call of this `kind` under way? It still is after Ctrl-C or the like interrupted its wait."""
        call = self._messenger.call
        return call is not None and call.sent and call.kind is kind

    def wait(self, timeout: float | None = None) -> PickledResults:
        """Finish a step or a reset. Like `call_wait`, it raises `NotYet` after `timeout` seconds."""
        call, messenger = self._sent_call(), self._messenger
        workers = messenger.group.needing_attention() if timeout is None else messenger.group.workers
        replies = self._finish(call, workers, timeout)
        answers = self.exchange.unpack(replies) if replies else NOTHING
        if messenger.restarts_left:
            self._restarts.remember(self.exchange, answers)
        return answers

    def call_wait(self, timeout: float | None = None) -> list[Any]:
        call = self._sent_call()
        by_env: dict[int, list[bytes]] = {}
        for index, data in self._finish(call, call.workers, timeout):
            by_env.setdefault(index, []).append(data)
        return [pickle.loads(by_env[index].pop(0)) for index, _, _ in call.requests]

    def _sent_call(self) -> PendingCall:
        call = self._messenger.call
        if call is None or not call.sent:
            self._messenger.refuse("The call")
        return call

    def _finish(self, call: PendingCall, workers: Sequence[EnvWorker], timeout: float | None) -> Replies:
        messenger = self._messenger
        replies = self._collect(call, workers, timeout) if workers and messenger.call is call else []
        if messenger.call is not call:
            messenger.refuse(call.doing)
        messenger.call = None
        return replies

    def _collect(self, call: PendingCall, workers: Sequence[EnvWorker], timeout: float | None) -> Replies:
        messenger, doing, failures = self._messenger, call.doing, list[Failure]()
        until = None if timeout is None else time.monotonic() + timeout
        # An exception from `get_attr`, say, is its answer and spoils no env.
        plain = call.kind is CallKind.OTHER
        try:
            replies = messenger.gather(
                workers, doing, messenger.step_timeout, failures, deaths_only=plain, until=until
            )
        except NotYet:
            messenger.call = None
            raise
        while failures:
            call.sent = False  # From here on, a wait that is interrupted cannot be taken up again.
            new, their_replies = self._restarts.recover(call, failures, self.exchange)
            replies, failures = [each for each in replies if each[0] not in new] + their_replies, []
            if plain:
                workers = messenger.request([each for each in call.requests if each[0] in new], doing)
                replies += messenger.gather(
                    workers, doing, messenger.step_timeout, failures, deaths_only=True
                )
        return replies


def _count_workers(workers: object, envs: int) -> int:
    wanted = envs if workers is None else values.positive_or_auto(workers, "workers")
    return min(usable_cores() if isinstance(wanted, str) else wanted, envs)
