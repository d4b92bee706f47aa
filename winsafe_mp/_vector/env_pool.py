"""Step, reset and call a set of envs in worker processes, and rebuild those that fail if asked to."""

from __future__ import annotations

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
from .group import Crew, Member, name_envs
from .worker_spec import Staffing

__all__ = ["START_TIMEOUT", "Answers", "Pool"]

START_TIMEOUT = 600.0
_SEED_STRIDE = 1_000_003  # A rebuilt env must not replay its predecessor's episodes, or a neighbour's.

Calls = Mapping[int, tuple[str, dict[str, Any]]]
_Failure = tuple[Member, int, Callable[[], BaseException]]  # With NO_ENV, the whole worker failed.


class Answers:
    """What did not fit in the shared arrays, by env index."""

    def __init__(self) -> None:
        self.observations: dict[int, Any] = {}
        self.scalars: dict[int, tuple[Any, Any, Any]] = {}
        self.extras: dict[int, tuple[Any, ...]] = {}


_NOTHING = Answers()


class Pool:
    def __init__(
        self,
        owner: object,
        env_fns: Iterable[Any],
        flavor: Callable[[Any], object],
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
        self._staffing = Staffing(factories, flavor, method, initializer, import_main, concurrency)
        self._crew = Crew([range(count * each // size, count * (each + 1) // size) for each in range(size)])
        self._member_of = [member for member in self._crew.members for _ in member.envs]
        self.processes: list[Any] = [None] * size
        self._seeds: dict[int, int] = {}
        self._last: dict[int, Any] = {}
        self._calls: Calls | None = None  # None while stepping.
        self._called: tuple[str, list[int]] = "", []
        # Ahead of multiprocessing's own exit, which would terminate the workers with their envs unclosed.
        multiprocessing.util.Finalize(owner, self._crew.close, exitpriority=200)
        try:
            self.spaces = self._start(self._crew.members)
        except BaseException:
            self._crew.close(quietly=True)  # Workers that are cut off while they start are no news.
            raise

    def close(self, timeout: float | None = None) -> None:
        self._crew.close(timeout)

    # Starting

    def _start(self, members: Sequence[Member]) -> list[tuple[Any, Any]]:
        for member in members:
            self._crew.start(member, self._staffing.process_for(self._crew, member))
            self.processes[member.number] = member.process
        self._ask(dict.fromkeys(members, self._staffing.preparation), "the start", self._start_timeout)
        return self._build({member: member.envs for member in members})

    def _build(self, envs: Mapping[Member, Sequence[int]]) -> list[tuple[Any, Any]]:
        messages = {member: self._staffing.building(indices) for member, indices in envs.items()}
        built = self._ask(messages, "the factory call", self._start_timeout)
        return [pickle.loads(data) for _, data in sorted(built)]

    def share(self, observation_space: Any, action_space: Any, *, depth: float, cast: bool) -> None:
        """Lay out the shared arrays. Spaces that nest deeper than `depth` are pickled."""
        trees = tree_of(observation_space, depth), tree_of(action_space, depth if depth > 1 else 0)
        self.exchange = Exchange(self._crew.memory, self.count, *trees, cast=cast)
        self._send_layout(self._crew.members)

    def _send_layout(self, members: Sequence[Member]) -> None:
        self._layout_sent = False
        message = pickle.dumps(("layout", self.exchange.layout))
        self._ask(dict.fromkeys(members, message), "the set-up of shared memory", self._start_timeout)
        self._layout_sent = True

    # Talking

    def _require_open(self) -> None:
        if self._crew.closed:
            raise ValueError("This vector env is closed. Make a new one.")

    def _send(
        self, messages: Mapping[Member, bytes], doing: str, timeout: float | None, slot: int = 0
    ) -> None:
        self._require_open()
        for member, message in messages.items():
            self._crew.send(member, message, doing, timeout, slot)

    def _gather(
        self,
        members: Iterable[Member],
        doing: str,
        timeout: float | None,
        until: float | None = None,
        failures: list[_Failure] | None = None,
    ) -> list[tuple[int, bytes]]:
        """Return the replies by env. The first failure is raised at once, unless `failures` takes it."""
        results = []
        for member in self._crew.finishing(members, doing, timeout, until):
            found: list[_Failure] = []
            for index, succeeded, body in self._crew.reply(member, doing, timeout):
                if succeeded:
                    results.append((index, body))
                else:
                    who = name_envs(member.envs if index == NO_ENV else [index])
                    found.append((member, index, partial(body.rebuild, who, doing)))
            if member.lost:
                found.append((member, NO_ENV, member.lost))
            for failure in found:
                if failures is None or self._restarted + len(failures) >= self._restarts:
                    raise failure[2]()
                failures.append(failure)
        return results

    def _ask(
        self, messages: Mapping[Member, bytes], doing: str, timeout: float | None
    ) -> list[tuple[int, bytes]]:
        self._send(messages, doing, timeout)
        return self._gather(messages, doing, timeout)

    # Steps and resets

    def _get_ready(self) -> None:
        """Wait out a call that nobody waited for, then bring the layout up to date."""
        members = self._crew.members
        self._require_open()
        for _ in self._crew.finishing(members, "an earlier call", self._step_timeout):
            pass
        if self.exchange.wanted:
            self._layout_sent = False
            self.exchange.switch(self.exchange.wanted)
        if not self._layout_sent:
            self._send_layout([member for member in members if not member.lost])

    def step_async(self, actions: Any, split: Callable[[Any], Iterable[Any]]) -> None:
        """`split` turns the batch into one action per env, if it cannot go through shared memory."""
        crew, exchange = self._crew, self.exchange
        if exchange.wanted or crew.closed or not self._layout_sent or not crew.idle():
            self._get_ready()
        self._calls = None
        if exchange.put_actions(actions):
            crew.order_step(exchange.choose_slot())
            return
        each = list(split(actions))
        if len(each) != self.count:
            raise ValueError(
                f"step() needs one action for each of the {self.count} envs, and got {len(each)}."
            )
        messages = {
            member: _dumps("step", each[member.envs.start : member.envs.stop]) for member in crew.members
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

    def _observe(self, calls: Calls, slot: int) -> list[Member]:
        members = list(dict.fromkeys(self._member_of[index] for index in calls))
        messages = {
            member: _dumps("observe", {index: calls[index] for index in member.envs if index in calls})
            for member in members
        }
        self._send(messages, "reset()", self._step_timeout, slot)
        return members

    def wait(self, timeout: float | None = None) -> Answers:
        """Finish a step or a reset. Raises `NotYet` after `timeout` seconds."""
        if timeout is None and self._crew.all_quiet() and not self._restarts:
            return _NOTHING
        until = None if timeout is None else time.monotonic() + timeout
        doing, answers = "step()" if self._calls is None else "reset()", Answers()
        members: Sequence[Member] = self._crew.unfinished_or_with_replies()
        while members:
            failures: list[_Failure] = []
            for index, data in self._gather(members, doing, self._step_timeout, until, failures):
                self._unpack(index, data, answers)
            if not failures:
                break
            again = {
                index: self._second_try(index) for failure in failures for index in self._restart(*failure)
            }
            for index in again:
                for kept in (answers.observations, answers.scalars, answers.extras):
                    kept.pop(index, None)
            members = self._observe(again, self.exchange.slot)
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

    def _restart(self, member: Member, index: int, make_error: Callable[[], BaseException]) -> Sequence[int]:
        """Rebuild one env, or a whole worker. Return the envs that are new."""
        self._restarted += 1
        envs = member.envs if index == NO_ENV or member.lost else [index]
        error = make_error()
        if member.lost and member.record:
            settle(member.record)  # The warning is its report.
        note = (
            f"Restarting {name_envs(envs)} (restart {self._restarted} of {self._restarts}); "
            f"the episode counts as truncated. The cause:\n{error.__cause__ or error}"
        )
        _log.info(note)
        _log.warn(note, RuntimeWarning)
        if index == NO_ENV or member.lost:
            self._staffing.return_permit()
            self._start([member])
            self._send_layout([member])
        else:
            self._build({member: envs})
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
        """Call a method of the flavor with the given arguments for each given env."""
        by_member: dict[Member, list[tuple[int, bytes]]] = {}
        indices, pickles = [], {}
        for index, arguments in calls:
            if not -self.count <= index < self.count:
                raise IndexError(f"There is no env {index}: this vector env has {self.count}.")
            if id(arguments) not in pickles:
                pickles[id(arguments)] = arguments, _dumps(*arguments)
            indices.append(int(index) % self.count)
            by_member.setdefault(self._member_of[index], []).append((indices[-1], pickles[id(arguments)][1]))
        self._called = doing, indices
        messages = {member: pickle.dumps(("call", method, each)) for member, each in by_member.items()}
        self._send(messages, doing, self._step_timeout)

    def call_wait(self, timeout: float | None = None) -> list[Any]:
        doing, indices = self._called
        members = dict.fromkeys(self._member_of[index] for index in indices)
        until = None if timeout is None else time.monotonic() + timeout
        replies: dict[int, list[bytes]] = {}
        for index, data in self._gather(members, doing, self._step_timeout, until):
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
