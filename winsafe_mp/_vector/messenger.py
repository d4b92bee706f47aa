"""Send messages to a group's workers, and sort their replies into results and failures."""

from __future__ import annotations

import enum
import pickle
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, NoReturn

from .buffers import Layout
from .control import NO_ENV
from .generators import describe_generators
from .group import EnvWorker, WorkerGroup, name_envs
from .remote_errors import RemoteError
from .worker import EnvHost
from .worker_spec import WorkerSpec

Request = tuple[int, str, tuple[Any, ...]]  # An env's index, a method of its runner, and the arguments.
Replies = list[tuple[int, bytes]]


class CallKind(enum.Enum):
    STEP = enum.auto()
    RESET = enum.auto()
    OTHER = enum.auto()


class PendingCall:
    """A step, a reset or another call, from when it is made until its result or failure has been given."""

    __slots__ = "doing", "kind", "requests", "sent", "workers"

    workers: Sequence[EnvWorker]

    def __init__(self, kind: CallKind, doing: str, requests: Sequence[Request]) -> None:
        self.kind, self.doing, self.requests, self.sent = kind, doing, requests, False


class Failure(NamedTuple):
    worker: EnvWorker
    envs: Sequence[int]  # Those to rebuild.
    needs_new_process: bool
    error: Callable[[], BaseException]


class Messenger:
    """Talks to the workers. It raises a failure, unless a `failures` list is given and a restart is left."""

    def __init__(
        self,
        group: WorkerGroup,
        spec: WorkerSpec,
        runner: Callable[[Any], object],
        *,
        start_timeout: float | None,
        step_timeout: float | None,
        restarts: int,
        interrupt_is_death: bool,
    ) -> None:
        self.group, self._spec, self._runner = group, spec, runner
        self._start_timeout, self.step_timeout = start_timeout, step_timeout
        self.restarts_left, self._interrupt_is_death = restarts, interrupt_is_death
        self.processes: list[Any] = [None] * len(group.workers)
        self.call: PendingCall | None = None  # The current call. The workers have no other call's result.
        self._fixed: set[tuple[str, bytes]] = set()  # The generators that begin alike in every worker.
        self.closed = False

    def close(self, timeout: float | None, *, quietly: bool) -> None:
        self.closed, self.call = True, None
        try:
            self.group.close(timeout, quietly=quietly)
        finally:
            del self.group

    def refuse(self, doing: str) -> NoReturn:
        """Raise for a call that is no longer the current one."""
        if self.closed:
            raise ValueError(f"{doing} has no result, because the vector env was closed before it ended.")
        raise RuntimeError(
            f"{doing} has no result, because a signal handler or another thread used the vector env before "
            "it ended. Set a flag there, and use the vector env between two steps."
        )

    def start(self, workers: Sequence[EnvWorker], failures: list[Failure] | None = None) -> None:
        for worker in workers:
            self.group.start(worker)
            self.processes[worker.number] = worker.process
            if worker.lost and failures is None:
                raise worker.lost()
        compares = failures is None and any(len(each.envs) > 1 for each in workers)
        message = EnvHost.do_prepare, self._spec.preparation, self._runner, compares
        if replies := self._set_up(dict.fromkeys(workers, message), "the start", failures):
            # Only a second process can tell a seed that is always the same from one such as the process id.
            found = [pickle.loads(data) for _, data in replies]
            self._fixed = set.intersection(*found, *([] if found[1:] else [describe_generators()]))

    def build(
        self, envs: Mapping[EnvWorker, Sequence[int]], failures: list[Failure] | None = None
    ) -> Replies:
        again = failures is not None
        messages = {
            worker: (
                EnvHost.do_build,
                {index: self._spec.factory(index) for index in indices},
                again,
                self._fixed,
            )
            for worker, indices in envs.items()
        }
        return self._set_up(messages, "the factory call", failures)

    def share(
        self,
        workers: Iterable[EnvWorker],
        layout: Layout,
        failures: list[Failure] | None = None,
        *,
        deaths_only: bool = False,
    ) -> None:
        messages = dict.fromkeys(workers, (EnvHost.do_layout, layout))
        self._set_up(messages, "the set-up of shared memory", failures, deaths_only=deaths_only)

    def _set_up(
        self,
        messages: Mapping[EnvWorker, object],
        doing: str,
        failures: list[Failure] | None,
        *,
        deaths_only: bool = False,
    ) -> Replies:
        self._send(messages, doing, self._start_timeout, 0)
        return self.gather(messages, doing, self._start_timeout, failures, deaths_only=deaths_only)

    def send_actions(self, actions: Sequence[object], slot: int) -> None:
        """Send a step's actions, pickled one by one: a pickle that holds a handle loads only once."""
        each = [self._spec.dumps(action, [("action", action)]) for action in actions]
        messages = {w: (EnvHost.do_step, each[w.envs.start : w.envs.stop]) for w in self.group.workers}
        self._send(messages, "step()", self.step_timeout, slot)

    def request(self, requests: Iterable[Request], doing: str, slot: int | None = None) -> list[EnvWorker]:
        """Send method calls, and return the workers asked. With a `slot`, observations are stored there."""
        by_worker: dict[EnvWorker, list[tuple[int, str, bytes]]] = {}
        for index, method, arguments in requests:
            data = self._spec.dumps(arguments)
            by_worker.setdefault(self.group.worker_for[index], []).append((index, method, data))
        action = EnvHost.do_call if slot is None else EnvHost.do_observe
        self._send(
            {worker: (action, each) for worker, each in by_worker.items()},
            doing,
            self.step_timeout,
            slot or 0,
        )
        return list(by_worker)

    def _send(
        self, messages: Mapping[EnvWorker, object], doing: str, timeout: float | None, slot: int
    ) -> None:
        for worker, message in messages.items():
            self.group.send(worker, pickle.dumps(message), doing, timeout, slot)

    def gather(
        self,
        workers: Iterable[EnvWorker],
        doing: str,
        timeout: float | None,
        failures: list[Failure] | None,
        *,
        deaths_only: bool = False,
        until: float | None = None,
    ) -> Replies:
        """Return the replies by env. With `deaths_only`, an env's exception is always raised."""
        group, call, replies = self.group, self.call, []
        for worker in group.finishing(workers, doing, timeout, until):
            if self.call is not call:
                self.refuse(doing)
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
                    or len(failures) >= self.restarts_left
                    or (deaths_only and not worker.lost)
                ):
                    self.call = None
                    raise failure.error()
                failures.append(failure)
        return replies
