"""The worker processes of a pool: start them, give them orders, notice their deaths and hangs, end them."""

from __future__ import annotations

import contextlib
import itertools
import pickle
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from .. import _log
from .._errors import WorkerDied, WorkerTimeout
from .._processes import TICK, Worker, raised, settle, stop, worker_of
from .control import CALL, CLOSE, MAILBOX_BYTES, MORE, NO_ENV, PART, STEP, Control, order
from .forkserver import ForkServer
from .memory import Memory
from .signals import interrupt
from .wakeup import WAKEUP_BYTES, Wakeups, new_wakeup
from .worker import Reply

__all__ = ["EnvWorker", "NotYet", "WorkerGroup", "name_envs"]

_BUSY_AT_CLOSE = 5.0  # Seconds for an interrupted call to end, before `close()` gives up on its worker.
_CLOSE_SECONDS = 20.0  # For each `env.close()`.
_EXIT_SECONDS = 10.0


class NotYet(Exception):
    """The caller's own time is up. The workers are left to finish."""


def name_envs(envs: Sequence[int]) -> str:
    return f"env {envs[0]}" if len(envs) == 1 else f"envs {envs[0]} to {envs[-1]}"


class EnvWorker:
    """A place in the group. Its process can be replaced."""

    def __init__(self, number: int, envs: range, control: Control) -> None:
        self.number, self.envs = number, envs
        self.go, self.done = (new_wakeup((2 * number + each) * WAKEUP_BYTES) for each in range(2))
        for wakeup in (self.go, self.done):
            wakeup.attach(control.mapping, first=True)
        self.process: Any = None
        self.record: Worker | None = None
        self.lost: Callable[[], WorkerDied] | None = None  # Makes the error, once the process has failed.


class WorkerGroup:
    def __init__(self, groups: Sequence[range]) -> None:
        self.memory, self.fork_server = Memory(), ForkServer()
        self.region = self.memory.add(Control.size(len(groups)))
        control = self._control = Control(self.memory, self.region, len(groups))
        self.workers = [EnvWorker(number, envs, control) for number, envs in enumerate(groups)]
        self._asked = np.asarray(control.asked)
        self._wakes = [worker.go.wake for worker in self.workers]
        self._all_done = Wakeups([worker.done for worker in self.workers])
        self._no_replies = bytes(control.reply_size)
        self._serial = 0
        self.closed = False

    def start(self, worker: EnvWorker, process: Any) -> None:
        if worker.process is not None:
            stop([worker.process])
        control, number = self._control, worker.number
        control.asked[number] = control.answered[number] = control.reply_size[number] = 0
        control.at_env[number] = NO_ENV
        process.start()
        worker.process, worker.record, worker.lost = process, worker_of(process), None
        worker.record.take()

    # Orders

    def idle(self) -> bool:
        return self._control.asked == self._control.answered

    def order_step(self, slot: int) -> None:
        """Everyone must be idle."""
        self._serial += 1
        self._asked.fill(order(self._serial, slot, STEP))
        for wake in self._wakes:
            wake()

    def done_without_replies(self) -> bool:
        """Wait for a moment. Return whether everyone has finished, with nothing to say."""
        control = self._control
        self._all_done.wait_all(TICK)
        return control.asked == control.answered and bytes(control.reply_size) == self._no_replies

    def unfinished_or_with_replies(self) -> list[EnvWorker]:
        if not self.idle():
            return self.workers
        return list(itertools.compress(self.workers, self._control.reply_size))

    def _order(self, worker: EnvWorker, command: int, slot: int = 0) -> None:
        self._serial += 1
        self._control.asked[worker.number] = order(self._serial, slot, command)
        worker.go.wake()

    def send(
        self, worker: EnvWorker, message: bytes, doing: str, timeout: float | None, slot: int = 0
    ) -> None:
        """Deliver a message, once the worker has finished any call that nobody waited for."""
        control, number, rest = self._control, worker.number, memoryview(message)
        first = True
        while rest and self._await(worker, doing, timeout):
            part, rest = rest[:MAILBOX_BYTES], rest[MAILBOX_BYTES:]
            control.mailboxes[number][: len(part)] = part
            control.request_size[number] = -len(part) if first else len(part)
            self._order(worker, PART if rest else CALL, slot)
            first = False

    # Answers

    def _busy(self, worker: EnvWorker) -> bool:
        return self._control.asked[worker.number] != self._control.answered[worker.number]

    def _await(self, worker: EnvWorker, doing: str, timeout: float | None) -> bool:
        """Wait for one worker. Return False if it is lost."""
        if self._busy(worker):
            for _ in self.finishing([worker], doing, timeout):
                pass
        return worker.lost is None

    def finishing(
        self, workers: Iterable[EnvWorker], doing: str, timeout: float | None, until: float | None = None
    ) -> Iterable[EnvWorker]:
        """Yield each worker as it finishes or is lost. `timeout` is per env, `until` is the caller's own."""
        pending, at_env = list(workers), self._control.at_env
        if self.idle():
            yield from pending
            return
        looked = time.monotonic()
        progress = {worker: (at_env[worker.number], looked) for worker in pending}
        while pending:
            last = pending[-1]
            if self._busy(last) and not last.lost:
                last.done.wait(TICK if until is None else min(TICK, max(until - time.monotonic(), 0)))
            now = time.monotonic()
            looking, looked = (True, now) if now - looked >= TICK / 2 else (False, looked)
            waiting = []
            for worker in pending:
                if looking and self._busy(worker) and not worker.lost:
                    if progress[worker][0] != at_env[worker.number]:
                        progress[worker] = at_env[worker.number], now
                    late = timeout is not None and now - progress[worker][1] > timeout
                    self._examine(worker, doing, timeout if late else None)
                if self._busy(worker) and not worker.lost:
                    waiting.append(worker)
                else:
                    yield worker
            pending = waiting
            if pending and until is not None and now > until:
                raise NotYet

    def _examine(self, worker: EnvWorker, doing: str, overdue: float | None) -> None:
        record, at = worker.record, self._control.at_env[worker.number]
        assert record is not None
        record.refresh()
        who = name_envs(worker.envs if at == NO_ENV else [at])
        if record.exitcode is not None or record.ending:
            record.wait(3)
            if self._busy(worker):
                during = f"during {doing} of {who}"
                worker.lost = lambda: record.error(during) if self.closed else raised(record, during)
        elif overdue is not None:
            stack = record.stack()
            stop([worker.process])
            summary = (
                f"{who.capitalize()} hung: it did not finish {doing} within {overdue:g} s, "
                f"so {record.label().replace('Worker', 'worker', 1)} was killed."
            )
            advice = (
                "Its stack shows where it was." if stack else "It gave no stack: it is stuck in native code."
            )
            advice += " If it is only slow, raise the timeout. To carry on without it, pass restarts=."
            worker.lost = lambda: WorkerTimeout(
                record.name, record.pid, record.exitcode, stack, summary, advice
            )
        else:
            worker.go.wake()  # In case Ctrl-C came between the order and its wake-up.

    def reply(self, worker: EnvWorker, doing: str, timeout: float | None) -> Reply:
        """Return what a finished worker has to say, which is nothing if it is lost."""
        size, mailbox = self._control.reply_size[worker.number], self._control.mailboxes[worker.number]
        if not size or worker.lost:
            return []
        data = bytearray(mailbox[:size])
        while len(data) < size:
            self._order(worker, MORE)
            if not self._await(worker, doing, timeout):
                return []
            data += mailbox[: size - len(data)]
        reply: Reply = pickle.loads(data)
        return reply

    # The end

    def close(self, timeout: float | None = None, *, quietly: bool = False) -> None:
        """Have every env closed, and leave no process. Trouble is warned about, or only logged."""
        if self.closed:
            return
        self.closed = True
        started = [worker for worker in self.workers if worker.process is not None]
        try:
            troubles = self._close_envs([worker for worker in started if not worker.lost], timeout)
            deadline = time.monotonic() + _EXIT_SECONDS
            for worker in started:
                worker.process.join(max(deadline - time.monotonic(), 0))
        finally:
            stop([worker.process for worker in started])
            self.fork_server.close()
            for worker in self.workers:
                worker.go.close()
                worker.done.close()
            self.memory.close()
        for worker in started:
            if worker.record and not worker.lost and worker.record.failed and not worker.record.shown:
                settle(worker.record)
                troubles.append(str(worker.record.error(f"after {name_envs(worker.envs)} had closed")))
        for trouble in troubles:
            _log.info(trouble)
            if not quietly:
                _log.warn(trouble, RuntimeWarning)

    def _close_envs(self, workers: list[EnvWorker], timeout: float | None) -> list[str]:
        troubles = []
        with contextlib.suppress(NotYet):  # Calls that nobody waits for get a moment to end by themselves.
            list(self.finishing(workers, "an unfinished call", None, time.monotonic() + min(timeout or 1, 1)))
        for worker in workers:
            if self._busy(worker) and worker.process.is_alive():
                self._control.closing[worker.number] = True
                interrupt(worker.process.pid)
        for worker in self.finishing(
            workers, "an unfinished call", _BUSY_AT_CLOSE if timeout is None else timeout
        ):
            if not worker.lost:
                self._order(worker, CLOSE)
        limit = _CLOSE_SECONDS if timeout is None else timeout
        told = {each.record.exitcode for each in self.workers if each.record and each.record.raised}
        for worker in self.finishing(workers, "close()", limit):
            for index, _, error in self.reply(worker, "close()", limit):
                troubles.append(f"close() failed in env {index}:\n{error.traceback}")
            if worker.lost and worker.record:
                # Ctrl-C while it started, or the fault that a sibling has been blamed for, is no news.
                if worker.record.ending != "interrupt" and worker.record.exitcode not in told:
                    troubles.append(f"While closing a vector env: {worker.lost()}")
                settle(worker.record)
        return troubles
