"""The loop of a worker process, which runs one env or several in turn."""

from __future__ import annotations

import os
import pickle
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import nullcontext, suppress
from typing import Any, NamedTuple

from .._base import log
from .._base.backend import loaded_backends
from .._base.capacity import usable_cores
from .._base.this_process import this_process
from .._pickling.messages import dumps
from .._processes.teardown import shutdown
from .._start.child import allow_children, list_more_imports, load_state, tell_imports
from .._state.differences import comparison
from .buffers import Buffers, Layout, assemble
from .control import AWAKE_SECONDS, CALL, CLOSE, COMMAND, MAILBOX_BYTES, MORE, NO_ENV, STEP, Control, slot_of
from .deferred_imports import defer_sb3
from .env_runners import EnvRunner
from .generators import Generators, describe_generators
from .monitor_rows import keeping_monitor_rows
from .permits import Permits
from .remote_errors import RemoteError, capture
from .results import result_store
from .shared_memory import Memory, Region
from .signals import Abandoned, Interrupts
from .wakeup import Wakeup, give_way

Reply = list[tuple[int, bytes | RemoteError]]  # By env index. With NO_ENV, the whole call failed.


class WorkerArguments(NamedTuple):
    number: int
    workers: int
    envs: range
    memory: Memory
    control: Region
    go: Wakeup
    done: Wakeup
    permits: Permits | None
    handled_signals: list[int]
    inheritance: Inheritance


def serve(given: WorkerArguments) -> None:
    allow_children()
    if sys.platform == "linux" and os.sched_getscheduler(0) == os.SCHED_OTHER:
        with suppress(OSError):  # A sandbox may refuse, which costs only speed.
            # With this policy, a woken worker does not take the parent's core before it has woken the rest.
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    worker = EnvHost(given)
    list_more_imports()
    defer_sb3()
    try:
        worker.loop()
    finally:
        worker.interrupts.allowed = False
        for index in list(worker.envs):  # After `sys.exit()` in one env, all still get their `close()`.
            worker.close_env(index, quietly=True)
        if children := [each for backend in loaded_backends() for each in backend.process.active_children()]:
            shutdown(children, timeout=1)


class EnvHost:
    """Runs a worker's envs. A message from the parent is one of the `do_` methods, then its arguments."""

    def __init__(self, given: WorkerArguments) -> None:
        self.given, self.number = given, given.number
        self.control = Control(given.memory, given.control, given.workers)
        for wakeup in (given.go, given.done):
            wakeup.attach(self.control.mapping, first=False)
        self.interrupts = Interrupts(self.control, given.number, given.handled_signals)
        self.envs: dict[int, EnvRunner] = {}
        self.generators: Generators | None = None  # Only if it has several envs.
        self.reply: Reply = []
        self.message = bytearray()

    def loop(self) -> None:
        control, me, interrupts = self.control, self.number, self.interrupts
        asked, answered, at_env, reply = control.asked, control.answered, control.at_env, self.reply
        wake_and_wait = self.given.go.waiter(self.given.done)
        if give_way and self.given.workers <= usable_cores():
            wake_and_wait = self.spinning_wait(give_way)
        data, order = b"", 0
        while True:
            while asked[me] == order:
                self.given.go.untimed_wait()
            order = asked[me]
            control.barrier()
            command, start = order & COMMAND, 0
            if command == MORE:
                start = control.detail[me]
            else:
                try:
                    if command == STEP and not self.given.permits:
                        interrupts.allowed = True
                        self.step(slot_of(order), self.shared_actions())
                    else:
                        self.obey(command, slot_of(order))
                    interrupts.allowed = False
                except (Exception, KeyboardInterrupt, Abandoned) as error:
                    interrupts.allowed = False
                    self.fail(at_env[me], error, whole=True)
                data = pickle.dumps(reply) if reply else b""
                control.reply_size[me] = len(data)
                reply.clear()
            if data:
                part = memoryview(data)[start : start + MAILBOX_BYTES]
                control.mailboxes[me][: len(part)] = part
            at_env[me] = NO_ENV
            control.barrier()
            answered[me] = order
            if command == CLOSE:
                self.given.done.wake()
                return
            wake_and_wait()

    def spinning_wait(self, give_way: Callable[[], object]) -> Callable[[], object]:
        """Return a wait that stays awake for a moment, for as long as orders follow each other closely.

        After one slower order, as when the learner trains, the wait sleeps at once again.
        """
        control, me, clock = self.control, self.number, time.perf_counter
        asked, answered, is_awake, barrier = (
            control.asked,
            control.answered,
            control.is_awake,
            control.barrier,
        )
        wake, wait, parent_is_awake = (
            self.given.done.wake,
            self.given.go.untimed_wait,
            control.parent_is_awake,
        )
        was_quick = False

        def wake_and_wait() -> None:
            nonlocal was_quick
            barrier()
            if not parent_is_awake[0]:
                wake()
            order, until = answered[me], clock() + AWAKE_SECONDS
            while was_quick and asked[me] == order and clock() < until:
                give_way()
            if asked[me] == order:
                is_awake[me] = False
                barrier()
                while asked[me] == order:
                    wait()
            is_awake[me] = was_quick = clock() < until

        return wake_and_wait

    def obey(self, command: int, slot: int) -> None:
        if command == CLOSE:
            for index in list(self.envs):
                self.turn_to(index)
                self.close_env(index, quietly=False)
        elif command == STEP:
            self.run(self.step, slot, self.shared_actions(), with_permit=True)
        else:
            size = self.control.detail[self.number]
            if size < 0:  # The first part. Whatever came before it was cut short by Ctrl-C.
                self.message.clear()
            self.message += self.control.mailboxes[self.number][: abs(size)]
            if command == CALL:
                method, *arguments = pickle.loads(self.message)
                with_permit = method in (EnvHost.do_step, EnvHost.do_observe)
                self.run(method, self, slot, *arguments, with_permit=with_permit)

    def run(self, action: Callable[..., None], *arguments: Any, with_permit: bool) -> None:
        permits = self.given.permits if with_permit else None
        # Allow interrupts only inside the block: one during the acquire or release would lose the permit.
        with permits.held(self.control.permit, self.number) if permits else nullcontext():
            try:
                self.interrupts.allowed = True
                self.interrupts.stop_if_abandoned()
                action(*arguments)
            finally:
                self.interrupts.allowed = False

    def turn_to(self, index: int) -> None:
        self.control.at_env[self.number] = index
        if self.generators:
            this_process.env_index = index
            self.generators.turn_to(index)

    def fail(self, index: int, error: BaseException, *, whole: bool = False) -> None:
        """Add `error` to the reply. With `whole`, other envs may have missed the call, so all are rebuilt."""
        self.reply.append((index, capture(error, needs_new_process=whole or isinstance(error, MemoryError))))

    def do_prepare(
        self, slot: int, preparation: Any, runner: Callable[[Any], EnvRunner], compares: bool
    ) -> None:
        self.runner = runner
        prepare(self.given.inheritance, preparation)
        if compares:
            self.reply.append((NO_ENV, pickle.dumps(describe_generators())))

    def do_build(
        self, slot: int, factories: dict[int, Any], again: bool, fixed: set[tuple[str, bytes]]
    ) -> None:
        """Build the envs, in place of any that have failed, and reply with their spaces."""
        if len(self.given.envs) > 1 and not self.generators:
            self.generators = Generators(min(factories), fixed)
        for index, data in factories.items():
            self.turn_to(index)
            if index in self.envs:
                self.close_env(index, quietly=True)
            try:
                if again:
                    from .earlier_files import keep_earlier_files

                    keep_earlier_files()
                with keeping_monitor_rows() if again else nullcontext():
                    env = load_factory(self.given.inheritance, index, data)()
                if self.generators and not again:
                    self.generators.after_build()
                comparison.check_libraries(env)
                if any(each.env is env for each in self.envs.values()):
                    raise ValueError("Two factories returned the same env. Build a new one in each call.")
                self.envs[index] = self.runner(env)
                self.reply.append((index, dumps(self.envs[index].describe())))
            except Exception as error:
                self.fail(index, error)
                return
        tell_imports()

    def do_layout(self, slot: int, layout: Layout) -> None:
        buffers, envs = Buffers(layout, self.given.memory.map(layout.region)), self.given.envs
        self.action_tree, self.actions = (
            layout.action_tree,
            [each[envs.start : envs.stop] for each in buffers.actions],
        )
        self.stores = [
            {index: result_store(buffers, each, index) for index in envs} for each in range(layout.slots)
        ]

    def do_step(self, slot: int, actions: list[bytes]) -> None:
        self.step(slot, map(pickle.loads, actions))

    def do_observe(self, slot: int, calls: list[tuple[int, str, bytes]]) -> None:
        """Call methods that return a `Result`, such as `reset`."""
        self.call_each(calls, lambda index, result: self.stores[slot][index](result))

    def do_call(self, slot: int, calls: list[tuple[int, str, bytes]]) -> None:
        self.call_each(calls, lambda index, result: dumps(result, [("result", result)]))

    def call_each(
        self, calls: list[tuple[int, str, bytes]], pack: Callable[[int, Any], bytes | None]
    ) -> None:
        for index, method, arguments in calls:  # Each env has its own copy, as if it had a process to itself.
            self.turn_to(index)
            try:
                if data := pack(index, getattr(self.envs[index], method)(*pickle.loads(arguments))):
                    self.reply.append((index, data))
            except Exception as error:
                self.fail(index, error)

    def shared_actions(self) -> Iterable[Any]:
        # Copies: an env may keep its action, or change it.
        tree = self.action_tree
        if tree is None:
            return self.actions[0].copy()  # type: ignore[no-any-return]
        return [
            assemble(tree, iter(row)) for row in zip(*(array.copy() for array in self.actions), strict=True)
        ]

    def step(self, slot: int, actions: Iterable[Any]) -> None:
        at_env, me, envs, generators = self.control.at_env, self.number, self.envs, self.generators
        for (index, store), action in zip(self.stores[slot].items(), actions):  # noqa: B905
            at_env[me] = index
            if generators:
                this_process.env_index = index
                generators.turn_to(index)
            try:
                if data := store(envs[index].step(action)):
                    self.reply.append((index, data))
            except Exception as error:
                self.fail(index, error)

    def close_env(self, index: int, *, quietly: bool) -> None:
        try:
            self.envs.pop(index).env.close()
        except Exception as error:
            if quietly:  # It has failed already, and that error is the one to tell.
                log.info(f"env {index} failed to close after its failure: {error!r}")
            else:
                self.fail(index, error)


class Inheritance(NamedTuple):
    """What can reach a worker only among the arguments of its process."""

    shared: list[object]
    live: dict[int, Any] | None  # After a fork: the factories by index, and the initializer as NO_ENV.


def prepare(inheritance: Inheritance, preparation: bytes) -> None:
    if inheritance.live is None:
        state, checksums, initializer = pickle.loads(preparation)
        load_state(state, inheritance.shared, checksums)
        set_up = initializer and pickle.loads(initializer)
    else:
        set_up = inheritance.live[NO_ENV]
    if set_up:
        set_up()


def load_factory(inheritance: Inheritance, index: int, data: Any) -> Callable[[], Any]:
    factory: Callable[[], Any] = pickle.loads(data) if inheritance.live is None else inheritance.live[index]
    comparison.look_at(factory)
    return factory
