"""The loop of a worker process, which runs one env or several in turn."""

from __future__ import annotations

import os
import pickle
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import nullcontext, suppress
from typing import Any, NamedTuple

import numpy as np

from .. import _log
from .._processes import allow_children, own_children
from .._settings import settings
from .buffers import CODES, FINAL, FIRST, SECOND, Buffers, Layout, assemble
from .control import CALL, CLOSE, MAILBOX_BYTES, MORE, NO_ENV, PART, STEP, Control
from .env_runners import EnvRunner, Result
from .memory import Memory, Region
from .remote_errors import capture, dumps_reply
from .set_up import Inheritance, load_factory, prepare
from .signals import accept_signals
from .wakeup import Wakeup

__all__ = ["Reply", "WorkerArguments", "serve"]

# Per env: its index, whether it succeeded, and a pickle or a RemoteError.
Reply = list[tuple[int, bool, Any]]

_EXACT_INTEGERS = 2**53
_SPIN_SECONDS = 0.0004


class WorkerArguments(NamedTuple):
    """What a worker is started with."""

    number: int
    workers: int
    envs: range
    memory: Memory
    control: Region
    go: Wakeup
    done: Wakeup
    permits: Any  # A semaphore that limits how many workers step at once, or None.
    inheritance: Inheritance


def serve(given: WorkerArguments) -> None:
    allow_children()
    if sys.platform == "linux" and os.sched_getscheduler(0) == os.SCHED_OTHER:
        with suppress(OSError):  # A sandbox may refuse, which costs only speed.
            # Or each worker that is woken takes the parent's core before the next can be woken.
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    worker = _Worker(given)
    # Ctrl-C is the parent's to handle: it may want to save, and will then close every env in good order.
    accept_signals(lambda: worker.in_call and bool(worker.control.closing[given.number]), worker.abandon_call)
    try:
        worker.loop()
    finally:
        for index in list(worker.envs):  # After `sys.exit()` in one env, all still get their `close()`.
            worker.close_env(index, quietly=True)
        if children := own_children():
            from .. import shutdown

            shutdown(children, timeout=1)


class _Abandoned(BaseException):
    """The parent is closing, and no longer wants the result of this call."""


class _Worker:
    def __init__(self, given: WorkerArguments) -> None:
        self.given, self.number, self.packed = given, given.number, len(given.envs) > 1
        self.control = Control(given.memory, given.control, given.workers)
        for wakeup in (given.go, given.done):
            wakeup.attach(self.control.mapping, first=False)
        self.permit = given.permits or nullcontext()
        self.envs: dict[int, EnvRunner] = {}
        self.reply: Reply = []
        self.in_call = False

    def abandon_call(self) -> None:
        if self.in_call:
            self.in_call = False
            raise _Abandoned

    def loop(self) -> None:
        control, me, mailbox = self.control, self.number, self.control.mailboxes[self.number]
        asked, answered, reply_size = control.asked, control.answered, control.reply_size
        wake_and_wait = self.given.go.waiter(self.given.done)
        if sys.platform == "linux" and self.given.workers <= len(os.sched_getaffinity(0)):
            wake_and_wait = self.spinning_wait()
        parts, unsent, order = bytearray(), memoryview(b""), 0
        while True:
            while asked[me] == order:
                self.given.go.wait(3600)
            order = asked[me]
            command = order & 15
            try:
                self.in_call = command != CLOSE
                if command == STEP:
                    self.step(order >> 4 & 15, self.shared_actions())
                elif command in (CALL, PART):
                    size = control.request_size[me]
                    if size < 0:  # The first part. Whatever came before it was cut short by Ctrl-C.
                        parts.clear()
                    parts += mailbox[: abs(size)]
                    if command == CALL:
                        self.handle(order >> 4 & 15, parts)
                elif command == CLOSE:
                    for index in list(self.envs):
                        self.turn_to(index)
                        self.close_env(index, quietly=False)
                self.in_call = False
            except _Abandoned:
                self.reply.clear()
            if command != MORE:
                unsent = memoryview(pickle.dumps(self.reply)) if self.reply else unsent[:0]
                reply_size[me] = len(unsent)
                self.reply.clear()
            if unsent:
                part, unsent = unsent[:MAILBOX_BYTES], unsent[MAILBOX_BYTES:]
                mailbox[: len(part)] = part
            control.at_env[me] = NO_ENV
            answered[me] = order
            if command == CLOSE:
                self.given.done.wake()
                return
            wake_and_wait()

    def spinning_wait(self) -> Callable[[], object]:
        """Return a wait that stays awake for a moment, for as long as orders follow each other closely.

        Waking an idle core can take longer than a light env's step. One slower answer, as when the
        learner trains or runs a network, and the wait sleeps at once again.
        """
        asked, answered, me = self.control.asked, self.control.answered, self.number
        wake, wait, clock = self.given.done.wake, self.given.go.wait, time.perf_counter
        in_quick_succession = False

        def wake_and_wait() -> None:
            nonlocal in_quick_succession
            wake()
            until = clock() + _SPIN_SECONDS
            while in_quick_succession and asked[me] == answered[me] and clock() < until:
                os.sched_yield()  # type: ignore[attr-defined, unused-ignore]
            wait(3600)
            in_quick_succession = clock() < until

        return wake_and_wait

    def turn_to(self, index: int) -> None:
        self.control.at_env[self.number] = index
        if self.packed:
            settings.env_index = index

    def fail(self, index: int, error: Exception) -> None:
        self.reply.append((index, False, capture(error)))

    def handle(self, slot: int, message: bytearray) -> None:
        try:
            name, *arguments = pickle.loads(message)
            getattr(self, f"do_{name}")(slot, *arguments)
        except Exception as error:
            self.fail(NO_ENV, error)

    def do_prepare(self, slot: int, preparation: bytes, runner: Any) -> None:
        self.runner: Callable[[Any], EnvRunner] = runner
        prepare(self.given.inheritance, preparation)

    def do_build(self, slot: int, factories: dict[int, bytes]) -> None:
        """Build the envs, in place of any that have failed, and reply with their spaces."""
        for index, data in factories.items():
            self.turn_to(index)
            if index in self.envs:
                self.close_env(index, quietly=True)
            try:
                env = load_factory(self.given.inheritance, index, data)()
                if any(each.env is env for each in self.envs.values()):
                    raise ValueError("Two factories returned the same env. Build a new one in each call.")
                self.envs[index] = self.runner(env)
                self.reply.append((index, True, dumps_reply(self.envs[index].describe())))
            except Exception as error:
                self.fail(index, error)
                return

    def do_layout(self, slot: int, layout: Layout) -> None:
        buffers = self.buffers = Buffers(layout, self.given.memory.map(layout.region))
        envs = self.given.envs
        self.actions = [array[envs.start : envs.stop] for array in buffers.actions]
        self.writers = [
            {index: buffers.writer(each, index) for index in envs} for each in range(layout.slots)
        ]
        self.rewards, self.reward_types, self.flags = (
            memoryview(array) for array in (buffers.rewards, buffers.reward_types, buffers.flags)
        )

    def do_step(self, slot: int, actions: list[Any]) -> None:
        self.step(slot, actions)

    def do_observe(self, slot: int, calls: dict[int, tuple[str, dict[str, Any]]]) -> None:
        """Call methods that return a `Result`, such as `reset`."""
        with self.permit:
            for index, (method, arguments) in calls.items():
                self.turn_to(index)
                try:
                    self.store(
                        index, self.writers[slot][index], getattr(self.envs[index], method)(**arguments)
                    )
                except Exception as error:
                    self.fail(index, error)

    def do_call(self, slot: int, method: str, calls: list[tuple[int, bytes]]) -> None:
        for index, arguments in calls:  # Each env unpickles its own copy, as if it had a process to itself.
            self.turn_to(index)
            try:
                result = getattr(self.envs[index], method)(*pickle.loads(arguments))
                self.reply.append((index, True, dumps_reply(result)))
            except Exception as error:
                self.fail(index, error)

    def shared_actions(self) -> Iterable[Any]:
        # Copies: an env may keep its action, or change it.
        tree = self.buffers.layout.action_tree
        if tree is None:
            return self.actions[0].copy()  # type: ignore[no-any-return]
        return [
            assemble(tree, iter(row)) for row in zip(*(array.copy() for array in self.actions), strict=True)
        ]

    def step(self, slot: int, actions: Iterable[Any]) -> None:
        at_env, me, envs, store, packed = self.control.at_env, self.number, self.envs, self.store, self.packed
        with self.permit:
            for (index, write), action in zip(self.writers[slot].items(), actions):  # noqa: B905
                at_env[me] = index
                if packed:
                    settings.env_index = index
                try:
                    store(index, write, envs[index].step(action))
                except Exception as error:
                    self.fail(index, error)

    def store(self, index: int, write: Callable[[Any], bool], result: Result) -> None:
        observation, reward, first, second, extra = result
        codes = CODES.get((type(reward), type(first), type(second)))
        if codes and (codes[0] < 4 or -_EXACT_INTEGERS <= int(reward) <= _EXACT_INTEGERS):
            self.rewards[index] = reward
            self.reward_types[index] = codes[0]
            self.flags[index] = codes[1] | (FIRST if first else 0) | (SECOND if second else 0)
            scalars = None
        else:
            self.flags[index], scalars = 0, (reward, first, second)
        if extra and len(extra) == 2 and not scalars and self.store_final(index, *extra):
            extra = None
        pickled = None if write(observation) else (observation,)
        if extra or scalars or pickled:
            try:
                data = pickle.dumps((pickled, scalars, extra), pickle.HIGHEST_PROTOCOL)
            except Exception:
                data = None  # It is tried again below, with a better pickler and a better error.
            if data is None:
                names = [*zip(("info", "reset_info"), extra or (), strict=False), ("reward", reward)]
                data = dumps_reply(
                    (pickled, scalars, extra), [*names, ("observation", pickled and observation)]
                )
            self.reply.append((index, True, data))

    def store_final(self, index: int, info: Any, reset_info: Any) -> bool:
        """Spare SB3's end of an episode the pickling, if the env itself had no info to give."""
        if type(info) is not dict or len(info) != 2 or type(reset_info) is not dict or reset_info:
            return False
        last = info["terminal_observation"]
        for finals in self.buffers.finals:
            if type(last) is np.ndarray and (last.dtype, last.shape) == (finals.dtype, finals.shape[1:]):
                finals[index] = last
                self.flags[index] |= FINAL
                return True
        return False

    def close_env(self, index: int, *, quietly: bool) -> None:
        try:
            self.envs.pop(index).env.close()
        except Exception as error:
            if quietly:  # It has failed already, and that error is the one to tell.
                _log.info(f"env {index} failed to close after its failure: {error!r}")
            else:
                self.fail(index, error)
