"""The worker processes of a pool: start them, give them orders, notice their deaths and hangs, end them."""

from __future__ import annotations

import contextlib
import itertools
import pickle
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from .._base import log
from .._base.capacity import usable_cores
from .._base.errors import WorkerDied, WorkerTimeout
from .._crash.printing import leave_to_caller, mark_reported, raised
from .._crash.record import Worker
from .._crash.report import Ending
from .._watch.ends import TICK
from .._watch.popen import worker_of
from .._watch.stopping import stop
from .control import (
    AWAKE_SECONDS,
    CALL,
    CLOSE,
    COMMAND,
    MAILBOX_BYTES,
    MORE,
    NO_ENV,
    PART,
    STEP,
    Control,
    order,
)
from .env_timers import EnvTimers
from .file_limit import make_room_for, release_process
from .forkserver import ForkServer
from .permits import WAITING, Permits
from .remote_errors import RemoteError
from .shared_memory import Memory
from .signals import ctrl_c_bit, handled_signals, interrupt
from .wakeup import Wakeup, Wakeups, give_way
from .worker import Reply, WorkerArguments, serve
from .worker_spec import WorkerSpec

_BUSY_AT_CLOSE = 5.0  # Seconds for an interrupted call to end, before `close()` gives up on its worker.
_CLOSE_SECONDS = 20.0  # For each `env.close()`.
_EXIT_SECONDS = 10.0


class NotYet(Exception):
    """The timeout that the caller gave has passed. The workers are left to finish."""


def name_envs(envs: Sequence[int]) -> str:
    return f"env {envs[0]}" if len(envs) == 1 else f"envs {envs[0]} to {envs[-1]}"


class EnvWorker:
    """The parent's view of one worker. Its process can be replaced."""

    go: Wakeup

    def __init__(self, number: int, envs: range) -> None:
        self.number, self.envs = number, envs
        self.process: Any = None
        self.record: Worker | None = None
        self.lost: Callable[[], BaseException] | None = None  # Makes the error, once the process has failed.


class WorkerGroup:
    def __init__(self, spec: WorkerSpec, envs: int, size: int, concurrency: int | None) -> None:
        make_room_for(size)
        self._spec, self.memory, self._fork_server = spec, Memory(), ForkServer()
        self._region = self.memory.add(Control.size(size))
        control = self._control = Control(self.memory, self._region, size)
        self._wakeups = Wakeups(control.mapping, size)
        self._permits = Permits(spec.context, concurrency) if concurrency else None
        self.workers = [EnvWorker(n, range(envs * n // size, envs * (n + 1) // size)) for n in range(size)]
        self.worker_for = [worker for worker in self.workers for _ in worker.envs]
        self._asked = np.asarray(control.asked)
        self._no_replies = bytes(control.reply_size)
        self._serial = 0
        # On Linux a wake-up is cheap, and the workers have better use for this process's core.
        self._give_way = give_way if sys.platform == "win32" and size <= usable_cores() else None
        self._ordered_at = 0.0
        self.closed = False

    def start(self, worker: EnvWorker) -> None:
        """Give `worker` a process, or mark it as lost. Any earlier one has ended, and the others are idle."""
        if worker.process is not None:
            release_process(worker.process)
        if self._permits and self._permits.in_doubt:
            self._permits.recount()
        number = worker.number
        self._control.clear(number)
        self._lose(worker, partial(WorkerDied, f"The start of {name_envs(worker.envs)} was interrupted."))
        try:
            with self._wakeups.new_go(number) as worker.go:
                arguments = WorkerArguments(
                    *(number, len(self.workers), worker.envs, self.memory, self._region),
                    *(worker.go, self._wakeups.done[number], self._permits),
                    *(handled_signals(), self._spec.inheritance),
                )
                process = self._spec.process(serve, arguments, name_envs(worker.envs), self._fork_server)
                process.start()
        except OSError as error:  # Such as too little memory for one more process, or its death.
            worker.record = None
            self._lose(worker, partial(_unchanged, error))
        else:
            worker.process, worker.record, worker.lost = process, worker_of(process), None
            leave_to_caller(worker.record)
            self._control.answered[number] = 0

    def _lose(self, worker: EnvWorker, error: Callable[[], BaseException]) -> None:
        worker.lost = error
        self._control.answered[worker.number] = -1  # Never equals `asked`, so no call takes it for idle.
        self._control.permit[worker.number] = 0

    def idle(self) -> bool:
        return self._control.asked == self._control.answered

    def order_step(self, slot: int) -> None:
        """Tell every worker to step. Each must be idle, or have failed."""
        control = self._control
        self._serial += 1
        control.barrier()
        self._asked.fill(order(self._serial, slot, STEP | ctrl_c_bit()))
        control.barrier()
        for worker in self.workers:
            if not control.is_awake[worker.number]:
                worker.go.wake()
        self._ordered_at = time.perf_counter()

    def _order(self, worker: EnvWorker, command: int, slot: int = 0) -> None:
        self._serial += 1
        self._control.barrier()
        self._control.asked[worker.number] = order(self._serial, slot, command | ctrl_c_bit())
        self._control.barrier()
        if not self._control.is_awake[worker.number]:
            worker.go.wake()

    def send(self, worker: EnvWorker, message: bytes, doing: str, timeout: float | None, slot: int) -> None:
        """Send a message, in parts if need be, once the worker is idle. Stop if the worker has failed."""
        control, number, view = self._control, worker.number, memoryview(message)
        for start in range(0, len(view), MAILBOX_BYTES):
            if not self._await(worker, doing, timeout):
                return
            part = view[start : start + MAILBOX_BYTES]
            control.mailboxes[number][: len(part)] = part
            control.detail[number] = len(part) if start else -len(part)
            self._order(worker, PART if start + len(part) < len(view) else CALL, slot)

    def needing_attention(self) -> Sequence[EnvWorker]:
        """Wait briefly for all workers. Return those with a reply, or all if one has not finished."""
        control = self._control
        asked, answered, until = control.asked, control.answered, self._ordered_at + AWAKE_SECONDS
        if control.parent_is_awake[0]:
            assert self._give_way
            while asked != answered and time.perf_counter() < until:
                self._give_way()
        else:
            self._wakeups.wait_all(TICK)
            control.parent_is_awake[0] = bool(self._give_way) and time.perf_counter() < until
        if control.asked != control.answered:
            return self.workers
        self._control.barrier()
        if control.reply_size.tobytes() == self._no_replies:
            return ()
        return list(itertools.compress(self.workers, control.reply_size))

    def _busy(self, worker: EnvWorker) -> bool:
        control = self._control
        return control.asked[worker.number] != control.answered[worker.number] and not worker.lost

    def _await(self, worker: EnvWorker, doing: str, timeout: float | None) -> bool:
        """Wait until `worker` is idle. Return False if it has died or hung."""
        if self._busy(worker):
            self.wait_for([worker], doing, timeout)
        return worker.lost is None

    def wait_for(
        self, workers: Iterable[EnvWorker], doing: str, timeout: float | None, until: float | None = None
    ) -> None:
        for _ in self.finishing(workers, doing, timeout, until):
            pass

    def finishing(
        self, workers: Iterable[EnvWorker], doing: str, timeout: float | None, until: float | None = None
    ) -> Iterable[EnvWorker]:
        """Yield each worker as it finishes or fails. `timeout` is per env; `until` is for the whole wait."""
        pending, looked = list(workers), time.monotonic()
        timers = None
        while True:
            waiting = []
            for worker in pending:
                if self._busy(worker):
                    waiting.append(worker)
                else:
                    self._control.barrier()
                    yield worker
            pending, now = waiting, time.monotonic()
            if not pending:
                return
            if self._control.parent_is_awake[0]:
                self._control.parent_is_awake[0] = False
                self._control.barrier()
            elif now - looked >= TICK / 2:
                looked, timers = now, timers or EnvTimers(doing, timeout)
                self._look_at(pending, timers, doing, timeout)
            elif until is not None and now > until:
                raise NotYet
            else:
                self._wakeups.done[pending[-1].number].wait(TICK if until is None else min(TICK, until - now))

    def _look_at(self, busy: list[EnvWorker], timers: EnvTimers, doing: str, timeout: float | None) -> None:
        permit = self._control.permit
        overdue = timers.overdue(
            {
                each.record: self._running(each)
                for each in busy
                if each.record and permit[each.number] != WAITING
            }
        )
        for worker in busy:
            self._examine(worker, doing, timeout if worker.record in overdue else None)
        if self._permits:
            self._permits.replace_lost(permit)

    def _examine(self, worker: EnvWorker, doing: str, overdue: float | None) -> None:
        record = worker.record
        assert record is not None
        record.refresh()
        if record.exitcode is not None or record.ending:
            record.wait(3)
            if not self._busy(worker):
                return
            during = f"during {doing} of {self._running(worker)}"
            self._lose(
                worker, partial(record.error, during) if self.closed else partial(raised, record, during)
            )
        elif overdue is not None and self._busy(worker):
            who, stack = self._running(worker), record.stack()
            stop([worker.process])
            self._lose(worker, partial(_timed_out, record, stack, who, doing, overdue))
        else:
            worker.go.wake()  # In case Ctrl-C came between the order and its wake-up.
            return
        if self._permits:
            self._permits.in_doubt = True

    def _running(self, worker: EnvWorker) -> str:
        at = self._control.at_env[worker.number]
        return name_envs(worker.envs if at == NO_ENV else [at])

    def reply(self, worker: EnvWorker, doing: str, timeout: float | None) -> Reply:
        """Return a finished worker's reply, which is empty if it has died. It can be read again."""
        control, number = self._control, worker.number
        size, mailbox = control.reply_size[number], control.mailboxes[number]
        if not size or worker.lost:
            return []
        data = bytearray(b"" if control.asked[number] & COMMAND == MORE else mailbox[:size])
        while len(data) < size:
            control.detail[number] = len(data)
            self._order(worker, MORE)
            self.wait_for([worker], doing, timeout)
            if worker.lost:
                return []
            data += mailbox[: size - len(data)]
        reply: Reply = pickle.loads(data)
        return reply

    def retire(self, worker: EnvWorker, why: str) -> None:
        """Close the envs of a worker that is of no more use, and end its process."""
        for trouble in self._end([worker], None):
            log.info(trouble)
        self._lose(worker, worker.lost or partial(WorkerDied, why))

    def close(self, timeout: float | None = None, *, quietly: bool = False) -> None:
        """Have every env closed, and leave no process. Trouble is warned about, or only logged."""
        if self.closed:
            return
        self.closed = True
        try:
            troubles = self._end(self.workers, timeout)
        finally:
            self._fork_server.close()
            self._wakeups.close()
            self.memory.close()
            for worker in self.workers:
                if worker.process is not None:
                    release_process(worker.process)
        for trouble in troubles:
            log.info(trouble)
            if not quietly:
                log.warn(trouble, RuntimeWarning)

    def _end(self, workers: list[EnvWorker], timeout: float | None) -> list[str]:
        started = [worker for worker in workers if worker.process is not None]
        try:
            troubles = self._close_envs([worker for worker in started if not worker.lost], timeout)
            deadline = time.monotonic() + _EXIT_SECONDS
            for worker in started:
                worker.process.join(max(deadline - time.monotonic(), 0))
        finally:
            stop([worker.process for worker in started])
        for worker in started:
            if worker.record and not worker.lost and worker.record.failed and not worker.record.shown:
                mark_reported(worker.record)
                troubles.append(str(worker.record.error(f"after {name_envs(worker.envs)} had closed")))
        return troubles

    def _close_envs(self, workers: list[EnvWorker], timeout: float | None) -> list[str]:
        troubles, unfinished = [], "an unfinished call"
        with contextlib.suppress(NotYet):  # Calls that nobody waits for get a moment to end by themselves.
            self.wait_for(workers, unfinished, None, time.monotonic() + min(timeout or 1, 1))
        for worker in filter(self._busy, workers):
            self._control.abandoned[worker.number] = True
            if worker.record and worker.process.is_alive():
                interrupt(worker.record)
        for worker in self.finishing(workers, unfinished, _BUSY_AT_CLOSE if timeout is None else timeout):
            if not worker.lost:
                self._order(worker, CLOSE)
        limit = _CLOSE_SECONDS if timeout is None else timeout
        told = {each.record.exitcode for each in self.workers if each.record and each.record.raised}
        for worker in self.finishing(workers, "close()", limit):
            for index, error in self.reply(worker, "close()", limit):
                assert isinstance(error, RemoteError)
                troubles.append(f"close() failed in env {index}:\n{error.traceback}")
            if worker.lost and worker.record:
                # Do not warn of Ctrl-C during its start, or of a fault already raised for another worker.
                if worker.record.ending is not Ending.INTERRUPT and worker.record.exitcode not in told:
                    troubles.append(f"While closing a vector env: {worker.lost()}")
                mark_reported(worker.record)
        return troubles


def _unchanged(error: BaseException) -> BaseException:
    return error


def _timed_out(record: Worker, stack: str, who: str, doing: str, seconds: float) -> WorkerTimeout:
    summary = (
        f"{who.capitalize()} hung: it did not finish {doing} within {seconds:g} s, "
        f"so {record.label().replace('Worker', 'worker', 1)} was killed."
    )
    advice = "Its stack shows where it was." if stack else "It gave no stack: it is stuck in native code."
    advice += " If it is only slow, raise the timeout. To carry on without it, pass restarts=."
    return WorkerTimeout(record.name, record.pid, record.exitcode, stack, summary, advice)
