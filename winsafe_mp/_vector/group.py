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
from .control import CALL, CLOSE, MAILBOX_BYTES, MORE, NO_ENV, PART, STEP, Board, order
from .forkserver import Nursery
from .memory import Memory
from .signals import interrupt
from .wakeup import BELL_BYTES, Bells, new_bell
from .worker import Reply

__all__ = ["Crew", "Member", "NotYet", "name_envs"]

_BUSY_AT_CLOSE = 5.0  # Seconds for an interrupted call to end, before `close()` gives up on its worker.
_CLOSE_SECONDS = 20.0  # For each `env.close()`.
_EXIT_SECONDS = 10.0


class NotYet(Exception):
    """The caller's own time is up. The workers are left to finish."""


def name_envs(envs: Sequence[int]) -> str:
    return f"env {envs[0]}" if len(envs) == 1 else f"envs {envs[0]} to {envs[-1]}"


class Member:
    """A place in the crew. Its process can be replaced."""

    def __init__(self, number: int, envs: range, board: Board) -> None:
        self.number, self.envs = number, envs
        self.go, self.done = (new_bell((2 * number + each) * BELL_BYTES) for each in range(2))
        for bell in (self.go, self.done):
            bell.attach(board.mapping, first=True)
        self.process: Any = None
        self.record: Worker | None = None
        self.lost: Callable[[], WorkerDied] | None = None  # Makes the error, once the process has failed.


class Crew:
    def __init__(self, groups: Sequence[range]) -> None:
        self.memory, self.nursery = Memory(), Nursery()
        self.region = self.memory.add(Board.size(len(groups)))
        board = self._board = Board(self.memory, self.region, len(groups))
        self.members = [Member(number, envs, board) for number, envs in enumerate(groups)]
        self._asked = np.asarray(board.asked)
        self._rings = [member.go.ring for member in self.members]
        self._all_done = Bells([member.done for member in self.members])
        self._no_replies = bytes(board.reply_size)
        self._serial = 0
        self.closed = False

    def start(self, member: Member, process: Any) -> None:
        if member.process is not None:
            stop([member.process])
        board, number = self._board, member.number
        board.asked[number] = board.answered[number] = board.reply_size[number] = 0
        board.at_env[number] = NO_ENV
        process.start()
        member.process, member.record, member.lost = process, worker_of(process), None
        member.record.take()

    # Orders

    def idle(self) -> bool:
        return self._board.asked == self._board.answered

    def order_step(self, slot: int) -> None:
        """Everyone must be idle."""
        self._serial += 1
        self._asked.fill(order(self._serial, slot, STEP))
        for ring in self._rings:
            ring()

    def all_quiet(self) -> bool:
        """Wait for a moment. Return whether everyone has finished, with nothing to say."""
        board = self._board
        self._all_done.wait_all(TICK)
        return board.asked == board.answered and bytes(board.reply_size) == self._no_replies

    def unfinished_or_with_replies(self) -> list[Member]:
        if not self.idle():
            return self.members
        return list(itertools.compress(self.members, self._board.reply_size))

    def _order(self, member: Member, command: int, slot: int = 0) -> None:
        self._serial += 1
        self._board.asked[member.number] = order(self._serial, slot, command)
        member.go.ring()

    def send(self, member: Member, message: bytes, doing: str, timeout: float | None, slot: int = 0) -> None:
        """Deliver a message, once the worker has finished any call that nobody waited for."""
        board, number, rest = self._board, member.number, memoryview(message)
        first = True
        while rest and self._await(member, doing, timeout):
            part, rest = rest[:MAILBOX_BYTES], rest[MAILBOX_BYTES:]
            board.mailboxes[number][: len(part)] = part
            board.request_size[number] = -len(part) if first else len(part)
            self._order(member, PART if rest else CALL, slot)
            first = False

    # Answers

    def _busy(self, member: Member) -> bool:
        return self._board.asked[member.number] != self._board.answered[member.number]

    def _await(self, member: Member, doing: str, timeout: float | None) -> bool:
        """Wait for one worker. Return False if it is lost."""
        if self._busy(member):
            for _ in self.finishing([member], doing, timeout):
                pass
        return member.lost is None

    def finishing(
        self, members: Iterable[Member], doing: str, timeout: float | None, until: float | None = None
    ) -> Iterable[Member]:
        """Yield each member as it finishes or is lost. `timeout` is per env, `until` is the caller's own."""
        pending, at_env = list(members), self._board.at_env
        if self.idle():
            yield from pending
            return
        looked = time.monotonic()
        progress = {member: (at_env[member.number], looked) for member in pending}
        while pending:
            last = pending[-1]
            if self._busy(last) and not last.lost:
                last.done.wait(TICK if until is None else min(TICK, max(until - time.monotonic(), 0)))
            now = time.monotonic()
            looking, looked = (True, now) if now - looked >= TICK / 2 else (False, looked)
            waiting = []
            for member in pending:
                if looking and self._busy(member) and not member.lost:
                    if progress[member][0] != at_env[member.number]:
                        progress[member] = at_env[member.number], now
                    late = timeout is not None and now - progress[member][1] > timeout
                    self._examine(member, doing, timeout if late else None)
                if self._busy(member) and not member.lost:
                    waiting.append(member)
                else:
                    yield member
            pending = waiting
            if pending and until is not None and now > until:
                raise NotYet

    def _examine(self, member: Member, doing: str, overdue: float | None) -> None:
        record, at = member.record, self._board.at_env[member.number]
        assert record is not None
        record.refresh()
        who = name_envs(member.envs if at == NO_ENV else [at])
        if record.exitcode is not None or record.ending:
            record.wait(3)
            if self._busy(member):
                during = f"during {doing} of {who}"
                member.lost = lambda: record.error(during) if self.closed else raised(record, during)
        elif overdue is not None:
            stack = record.stack()
            stop([member.process])
            summary = (
                f"{who.capitalize()} hung: it did not finish {doing} within {overdue:g} s, "
                f"so {record.label().replace('Worker', 'worker', 1)} was killed."
            )
            advice = (
                "Its stack shows where it was." if stack else "It gave no stack: it is stuck in native code."
            )
            advice += " If it is only slow, raise the timeout. To carry on without it, pass restarts=."
            member.lost = lambda: WorkerTimeout(
                record.name, record.pid, record.exitcode, stack, summary, advice
            )
        else:
            member.go.ring()  # In case Ctrl-C came between the order and its ring.

    def reply(self, member: Member, doing: str, timeout: float | None) -> Reply:
        """Return what a finished worker has to say, which is nothing if it is lost."""
        size, mailbox = self._board.reply_size[member.number], self._board.mailboxes[member.number]
        if not size or member.lost:
            return []
        data = bytearray(mailbox[:size])
        while len(data) < size:
            self._order(member, MORE)
            if not self._await(member, doing, timeout):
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
        started = [member for member in self.members if member.process is not None]
        try:
            troubles = self._close_envs([member for member in started if not member.lost], timeout)
            deadline = time.monotonic() + _EXIT_SECONDS
            for member in started:
                member.process.join(max(deadline - time.monotonic(), 0))
        finally:
            stop([member.process for member in started])
            self.nursery.close()
            for member in self.members:
                member.go.close()
                member.done.close()
            self.memory.close()
        for member in started:
            if member.record and not member.lost and member.record.failed and not member.record.shown:
                settle(member.record)
                troubles.append(str(member.record.error(f"after {name_envs(member.envs)} had closed")))
        for trouble in troubles:
            _log.info(trouble)
            if not quietly:
                _log.warn(trouble, RuntimeWarning)

    def _close_envs(self, members: list[Member], timeout: float | None) -> list[str]:
        troubles = []
        with contextlib.suppress(NotYet):  # Calls that nobody waits for get a moment to end by themselves.
            list(self.finishing(members, "an unfinished call", None, time.monotonic() + min(timeout or 1, 1)))
        for member in members:
            if self._busy(member) and member.process.is_alive():
                self._board.closing[member.number] = True
                interrupt(member.process.pid)
        for member in self.finishing(
            members, "an unfinished call", _BUSY_AT_CLOSE if timeout is None else timeout
        ):
            if not member.lost:
                self._order(member, CLOSE)
        limit = _CLOSE_SECONDS if timeout is None else timeout
        told = {each.record.exitcode for each in self.members if each.record and each.record.raised}
        for member in self.finishing(members, "close()", limit):
            for index, _, error in self.reply(member, "close()", limit):
                troubles.append(f"close() failed in env {index}:\n{error.traceback}")
            if member.lost and member.record:
                # Ctrl-C while it started, or the fault that a sibling has been blamed for, is no news.
                if member.record.ending != "interrupt" and member.record.exitcode not in told:
                    troubles.append(f"While closing a vector env: {member.lost()}")
                settle(member.record)
        return troubles
