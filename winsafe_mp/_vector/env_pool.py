"""Step, reset and call a set of envs in worker processes, and rebuild those that fail if asked to."""

from __future__ import annotations

import copy
import itertools
import multiprocessing.util
import pickle
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NoReturn

from .._settings import check_count, check_seconds
from .buffers import tree_of
from .control import NO_ENV
from .cores import usable_cores
from .exchange import NOTHING, Answers, Exchange
from .group import EnvWorker, NotYet, WorkerGroup, name_envs
from .remote_errors import RemoteError
from .restarts import Failure, Restarts
from .worker_spec import WorkerSpec

__all__ = ["START_TIMEOUT", "EnvPool", "Request"]

START_TIMEOUT = 600.0

Request = tuple[int, str, tuple[Any, ...]]  # An env's index, a method of its runner, and the arguments.
_Replies = list[tuple[int, bytes]]


class _Call:
    """A step, a reset or another call, from when it is made until its result or failure has been given."""

    __slots__ = "doing", "kind", "requests", "sent", "workers"

    workers: Sequence[EnvWorker]

    def __init__(self, kind: str, doing: str, requests: Sequence[Request]) -> None:
        self.kind, self.doing, self.requests, self.sent = kind, doing, requests, False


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
        self._start_timeout = None if start_timeout is None else check_seconds(start_timeout, "start_timeout")
        self._step_timeout = None if step_timeout is None else check_seconds(step_timeout, "step_timeout")
        self._restarts = Restarts(check_count(restarts, "restarts", 0))
        self._runner, self._interrupt_is_death = runner, interrupt_is_death
        self._spec = WorkerSpec(factories, method, initializer, import_main)
        group = self._group = WorkerGroup(self._spec, self.count, size, concurrency)
        self.processes: list[Any] = [None] * size
        self._call: _Call | None = None
        self._closed = False
        # Ahead of multiprocessing's own exit, which would terminate the workers with their envs unclosed.
        self._finalizer = multiprocessing.util.Finalize(owner, group.close, exitpriority=200)
        try:
            self._start(group.workers)
            built = self._build({worker: worker.envs for worker in group.workers})
            self.spaces = [pickle.loads(data) for _, data in sorted(built)]
        except BaseException:
            self.close(quietly=True)  # Workers that are cut off while they start are no news.
            raise

    def close(self, timeout: float | None = None, *, quietly: bool = False) -> None:
        if self._closed:
            return
        self._closed, self._call = True, None
        try:
            self._group.close(timeout, quietly=quietly)
        finally:  # Shared memory holds descriptors, and a sweep may keep its closed vector envs.
            self._finalizer.cancel()
            for name in ("_group", "exchange"):
                vars(self).pop(name, None)

    # Starting. Here and below, a failure is raised at once unless there is a list of `failures` to take it.

    def _start(self, workers: Sequence[EnvWorker], failures: list[Failure] | None = None) -> None:
        for worker in workers:
            self._group.start(worker)
            self.processes[worker.number] = worker.process
            if worker.lost and failures is None:
                raise worker.lost()
        message = "prepare", self._spec.preparation, self._runner
        self._set_up(dict.fromkeys(workers, message), "the start", failures)

    def _build(
        self, envs: Mapping[EnvWorker, Sequence[int]], failures: list[Failure] | None = None
    ) -> _Replies:
        messages = {
            worker: ("build", {index: self._spec.factory(index) for index in indices}, failures is not None)
            for worker, indices in envs.items()
        }
        return self._set_up(messages, "the factory call", failures)

    def share(self, observation_space: Any, action_space: Any, *, depth: float, cast: bool) -> None:
        """Lay out the shared arrays. Spaces that nest deeper than `depth` are pickled."""
        trees = tree_of(observation_space, depth), tree_of(action_space, depth if depth > 1 else 0)
        self.exchange = Exchange(self._group.memory, self.count, *trees, cast=cast)
        self._send_layout(self._group.workers)

    def _send_layout(self, workers: Sequence[EnvWorker], failures: list[Failure] | None = None) -> None:
        message = "layout", self.exchange.layout
        self._set_up(dict.fromkeys(workers, message), "the set-up of shared memory", failures)

    def _set_up(
        self, messages: Mapping[EnvWorker, object], doing: str, failures: list[Failure] | None
    ) -> _Replies:
        self._send(messages, doing, self._start_timeout)
        return self._gather(messages, doing, self._start_timeout, failures)

    # Talking

    def _send(self, messages: Mapping[EnvWorker, object], doing: str, timeout: float | None) -> None:
        slot = self.exchange.slot if hasattr(self, "exchange") else 0
        for worker, message in messages.items():
            self._group.send(worker, pickle.dumps(message), doing, timeout, slot)

    def _request(self, name: str, requests: Iterable[Request], doing: str) -> list[EnvWorker]:
        """Each env gets a pickle of its own: one that holds a handle can be unpickled only once."""
        by_worker: dict[EnvWorker, list[tuple[int, str, bytes]]] = {}
        for index, method, arguments in requests:
            by_worker.setdefault(self._group.worker_for[index], []).append(
                (index, method, self._spec.dumps(arguments, [("arguments", arguments)]))
            )
        self._send({worker: (name, each) for worker, each in by_worker.items()}, doing, self._step_timeout)
        return list(by_worker)

    def _gather(
        self,
        workers: Iterable[EnvWorker],
        doing: str,
        timeout: float | None,
        failures: list[Failure] | None,
        *,
        deaths_only: bool = False,
        until: float | None = None,
    ) -> _Replies:
        """Return the replies by env. `failures` takes only as many as there are restarts left."""
        group, call, replies = self._group, self._call, []
        for worker in group.finishing(workers, doing, timeout, until):
            if self._call is not call:
                self._refuse_overtaken(doing)
            found = []
            for index, body in group.reply(worker, doing, timeout):
                if isinstance(body, RemoteError):
                    who = name_envs(worker.envs if index == NO_ENV else [index])
                    error = partial(body.rebuild, who, doing, interrupt_is_death=self._interrupt_is_death)
                    whole = body.needs_new_process
                    found.append(Failure(worker, worker.envs if whole else [index], whole, error))
                else:
                    replies.append((index, body))
            if worker.lost:
                found.append(Failure(worker, worker.envs, True, worker.lost))
            for failure in found:
                if (
                    failures is None
                    or (deaths_only and not worker.lost)
                    or len(failures) >= self._restarts.left
                ):
                    self._call = None
                    raise failure.error()
                failures.append(failure)
        return replies

    # Making a call

    def can_wait_for(self, kind: str) -> bool:
        """Also true after a wait that an exception of the program's own, such as Ctrl-C's, has ended."""
        call = self._call
        return call is not None and call.sent and call.kind == kind

    def _begin(self, kind: str, doing: str, requests: Sequence[Request] = ()) -> _Call:
        """Wait out a call that nobody waited for, then bring the layout up to date."""
        if self._closed:
            raise ValueError("This vector env is closed. Make a new one.")
        call = self._call = _Call(kind, doing, requests)
        group, exchange = self._group, getattr(self, "exchange", None)
        if not group.idle():
            group.wait_for(group.workers, "an earlier call", self._step_timeout)
        if exchange and exchange.wanted:
            exchange.switch(exchange.wanted)
            message, doing = ("layout", exchange.layout), "the set-up of shared memory"
            self._send(dict.fromkeys(group.workers, message), doing, self._start_timeout)
            # A death is left to the call itself, which will meet it too.
            self._gather(group.workers, doing, self._start_timeout, [], deaths_only=True)
            exchange.wanted = None
        return call

    def step_async(self, actions: Any, split: Callable[[Any], Iterable[Any]]) -> None:
        """`split` turns the batch into one action per env, if it cannot go through shared memory."""
        call = self._begin("step", "step()")
        group, exchange = self._group, self.exchange
        slot = exchange.choose_slot()
        if exchange.put_actions(actions):
            group.order_step(slot)
        else:
            each = [self._spec.dumps(action, [("action", action)]) for action in split(actions)]
            if len(each) != self.count:
                raise ValueError(
                    f"step() needs one action for each of the {self.count} envs, and got {len(each)}."
                )
            messages = {
                worker: ("step", each[worker.envs.start : worker.envs.stop]) for worker in group.workers
            }
            self._send(messages, "step()", self._step_timeout)
        call.sent = True

    def reset_async(self, arguments: Sequence[dict[str, Any] | None]) -> None:
        """Reset each env with its keyword arguments. With None, it only repeats its observation."""
        requests: list[Request] = [
            (index, "keep", ()) if each is None else (index, "reset", (each,))
            for index, each in enumerate(arguments)
        ]
        call = self._begin("reset", "reset()", requests)
        for index, each in enumerate(arguments):
            if each and each.get("seed") is not None:
                self._restarts.seeds[index] = each["seed"]
        self.exchange.choose_slot()
        self._request("observe", requests, call.doing)
        call.sent = True

    def call_async(self, method: str, calls: Iterable[tuple[int, tuple[Any, ...]]], doing: str) -> None:
        """Call a method of the runner with the given arguments for each given env."""
        requests = []
        for index, arguments in calls:
            if not -self.count <= index < self.count:
                raise IndexError(f"There is no env {index}: this vector env has {self.count}.")
            requests.append((int(index) % self.count, method, arguments))
        call = self._begin("call", doing, requests)
        call.workers = self._request("call", requests, doing)
        call.sent = True

    def call(self, method: str, arguments: tuple[Any, ...], indices: Iterable[int], doing: str) -> list[Any]:
        self.call_async(method, ((index, arguments) for index in indices), doing)
        return self.call_wait()

    # Finishing a call. Both raise `NotYet` after `timeout` seconds.

    def wait(self, timeout: float | None = None) -> Answers:
        """Finish a step or a reset."""
        call, answers = self._call, NOTHING
        if call is None or not call.sent:
            self._refuse_overtaken("The call")
        workers = self._group.needing_attention() if timeout is None else self._group.workers
        replies = self._finish(call, workers, timeout) if workers else None
        if self._call is not call:
            self._refuse_overtaken(call.doing)
        self._call = None
        if replies:
            answers = self.exchange.unpack(replies)
        if self._restarts.left:
            rows = self.exchange.rows(copy.deepcopy(answers.observations))
            self._restarts.last_observations = dict(enumerate(rows))
        return answers

    def call_wait(self, timeout: float | None = None) -> list[Any]:
        call = self._call
        if call is None or not call.sent:
            self._refuse_overtaken("The call")
        by_env: dict[int, list[bytes]] = {}
        for index, data in self._finish(call, call.workers, timeout):
            by_env.setdefault(index, []).append(data)
        if self._call is not call:
            self._refuse_overtaken(call.doing)
        self._call = None
        return [pickle.loads(by_env[index].pop(0)) for index, _, _ in call.requests]

    def _finish(self, call: _Call, workers: Sequence[EnvWorker], timeout: float | None) -> _Replies:
        if self._call is not call:
            self._refuse_overtaken(call.doing)
        failures: list[Failure] = []
        until = None if timeout is None else time.monotonic() + timeout
        # An exception from a call such as `get_attr` is its answer, and leaves the env as it was.
        gather = partial(
            self._gather, doing=call.doing, timeout=self._step_timeout, deaths_only=call.kind == "call"
        )
        try:
            replies = gather(workers, failures=failures, until=until)
        except NotYet:
            self._call = None
            raise
        while failures:
            call.sent = False  # From here on, a wait that is interrupted cannot be taken up again.
            new, their_replies = self._recover(call, failures)
            replies, failures = [each for each in replies if each[0] not in new] + their_replies, []
            if call.kind == "call":
                again = [each for each in call.requests if each[0] in new]
                replies += gather(self._request("call", again, call.doing), failures=failures)
        return replies

    def _refuse_overtaken(self, doing: str) -> NoReturn:
        """What the workers have left in shared memory is not the result of this call."""
        if self._closed:
            raise ValueError(f"{doing} has no result, because the vector env was closed before it ended.")
        raise RuntimeError(
            f"{doing} has no result, because a signal handler or another thread used the vector env before "
            "it ended. Set a flag there, and use the vector env between two steps."
        )

    # Restarts

    def _recover(self, call: _Call, failures: list[Failure]) -> tuple[set[int], _Replies]:
        """Rebuild until that works or no restart is left. Return the new envs, and their replies."""
        group, new, replies = self._group, set[int](), []
        unready: dict[EnvWorker, set[int]] = {}  # The envs that are yet to be rebuilt, or to take over.
        try:
            for failed_tries in itertools.count():
                for failure in failures:
                    self._restarts.spend(failure)
                    unready.setdefault(failure.worker, set()).update(failure.envs)
                    new.update(failure.envs)
                time.sleep(self._restarts.pause(failed_tries))
                if self._call is not call:
                    self._refuse_overtaken(call.doing)
                spoiled, failures = {each.worker for each in failures if each.needs_new_process}, []
                self._rebuild(unready, spoiled, failures)
                built = sorted(index for worker in _without(failures, unready) for index in unready[worker])
                answers = self._take_over(call, built, failures)
                unready = {each.worker: unready[each.worker] for each in failures}
                replies += [each for each in answers if group.worker_for[each[0]] not in unready]
                if not failures:
                    break
        except BaseException:
            for worker in () if group.closed else unready:
                why = f"The restart of {name_envs(worker.envs)} did not finish. Make a new vector env."
                group.retire(worker, why)
            raise
        return new, replies

    def _rebuild(
        self, envs: dict[EnvWorker, set[int]], spoiled: set[EnvWorker], failures: list[Failure]
    ) -> None:
        for worker in spoiled:
            self._group.retire(worker, f"The worker of {name_envs(worker.envs)} had to be replaced.")
        self._start(list(spoiled), failures)
        self._send_layout(_without(failures, spoiled), failures)
        self._build({worker: sorted(envs[worker]) for worker in _without(failures, envs)}, failures)

    def _take_over(self, call: _Call, envs: list[int], failures: list[Failure]) -> _Replies:
        def ask(name: str, requests: Iterable[Request]) -> _Replies:
            return self._gather(
                self._request(name, requests, call.doing), call.doing, self._step_timeout, failures
            )

        takeover = self._restarts.takeover
        if call.kind == "step":
            return ask("observe", [(index, "resume", takeover(index)) for index in envs])
        # An env that is not reset now must tell of its truncated episode in its next step.
        resets = {index for index, method, _ in call.requests if method == "reset"}
        under_way = (self._restarts.last_observations.keys() - resets) & set(envs)
        ask("call", [(index, "resume_in_next_step", takeover(index)) for index in sorted(under_way)])
        if call.kind == "call":
            return []
        workers = _without(failures, {self._group.worker_for[index] for index in envs})
        again = [
            each for each in call.requests if each[0] in envs and self._group.worker_for[each[0]] in workers
        ]
        return ask("observe", again)


def _without(failures: list[Failure], workers: Iterable[EnvWorker]) -> list[EnvWorker]:
    return [worker for worker in workers if all(each.worker is not worker for each in failures)]


def _count_workers(workers: object, envs: int) -> int:
    if isinstance(workers, str):
        if workers != "auto":
            raise TypeError(f"workers must be a whole number or 'auto', not {workers!r}.")
        workers = usable_cores()
    return envs if workers is None else min(check_count(workers, "workers", 1), envs)
