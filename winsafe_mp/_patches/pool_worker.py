"""In a stock pool's worker: keep a note in shared memory of which task and locks its death would lose."""

from __future__ import annotations

import enum
import itertools
import select
import time
from collections.abc import Callable
from typing import Any

from .._base.backend import Backend
from .task_hooks import Tasks

_HEAD = 32  # Enough of a message to read its job and its index from.
_EXIT_SECONDS = 5  # An exit that takes longer waits for something, as it would after a fork.
_ATOMIC = getattr(select, "PIPE_BUF", 4096) - 4  # A message up to this size is sent whole or not at all.


class Stage(enum.IntEnum):
    STARTING = 0
    IDLE = 1
    WAITING = 2  # It holds the lock of the queue of tasks.
    READING = 3  # It holds that lock, and has read part of a task.
    LOADING = 4
    RUNNING = 5
    ANSWERING = 6  # It holds the lock of the queue of results, and its result is written whole or not at all.
    SENDING = 7  # Part of its result is in the queue of results.
    LEAVING = 8  # It takes no more tasks.


class Note:
    def __init__(self, backend: Backend) -> None:
        self.backend, self._memory = backend, backend.heap.BufferWrapper(32 + _HEAD)
        self.views()[0][0] = Stage.STARTING

    def views(self) -> tuple[memoryview, memoryview]:
        """Return the stage, job, index and time of leaving, and the start of the last task's message."""
        view = self._memory.create_memoryview()
        return view[:32].cast("q"), view[32:]

    def stage(self) -> Stage:
        return Stage(self.views()[0][0])

    def task(self) -> tuple[int, int] | None:
        numbers, head = self.views()
        return task_of(bytes(head)) if self.stage() is Stage.LOADING else (numbers[1], numbers[2])

    def task_in_hand(self) -> tuple[int, int] | None:
        return self.task() if Stage.LOADING <= self.stage() <= Stage.SENDING else None

    def has_just_left(self) -> bool:
        return (
            self.stage() is Stage.LEAVING and time.monotonic_ns() - self.views()[0][3] < _EXIT_SECONDS * 1e9
        )


def task_of(message: bytes) -> tuple[int, int] | None:
    """Read the job and the index from a task or a result, without unpickling it."""
    import pickletools

    steps = pickletools.genops(message[:_HEAD])
    try:
        values = (value for step, value, _ in steps if step.name not in ("PROTO", "FRAME", "MARK"))
        job, index = itertools.islice(values, 2)
    except ValueError:
        return None
    return (job, index) if isinstance(job, int) and isinstance(index, int) else None


def work(target: Callable[..., None], note: Note, tasks: Any, results: Any, *rest: Any) -> None:
    """Run the stock worker, with a `get` and a `put` that keep the note."""
    pickler, (numbers, head) = note.backend.reduction.ForkingPickler, note.views()
    reader, read_lock, writer, write_lock = tasks._reader, tasks._rlock, results._writer, results._wlock
    writer._winsafe_ticker = None  # A forked worker has inherited the parent's.
    pool, hooks = note.backend.pool, Tasks(rest[0])

    # If `get` or `put` is interrupted, its lock stays taken, so no other worker goes on from half a message.

    def get() -> Any:
        numbers[0] = Stage.IDLE
        read_lock.acquire()
        numbers[0] = Stage.WAITING
        reader.poll(None)
        numbers[0] = Stage.READING
        try:
            data = reader.recv_bytes()
        except EOFError:  # The parent is gone. Free the lock, so the other workers learn that too.
            read_lock.release()
            raise
        head[:] = data[:_HEAD].ljust(_HEAD)
        numbers[0] = Stage.LOADING
        read_lock.release()
        if (task := pickler.loads(data)) is None:
            numbers[0] = Stage.IDLE
        else:
            numbers[1], numbers[2], numbers[0] = task[0], task[1], Stage.RUNNING
            is_chunk = task[2] is pool.mapstar or task[2] is pool.starmapstar
            hooks.before(task, task[3][0][0] if is_chunk else task[2])
        return task

    def put(result: Any) -> None:
        succeeded, value = result[2]
        hooks.after(None if succeeded else getattr(value, "exc", None))
        data = pickler.dumps(result)
        if write_lock:
            write_lock.acquire()
        numbers[0] = Stage.SENDING if len(data) > _ATOMIC else Stage.ANSWERING
        try:
            writer.send_bytes(data)
        except OSError:
            _sent()
            raise
        _sent()

    def _sent() -> None:
        numbers[0] = Stage.IDLE
        if write_lock:
            write_lock.release()

    tasks.get, results.put = get, put
    target(tasks, results, *rest)
    if numbers[0] == Stage.IDLE:
        numbers[3], numbers[0] = time.monotonic_ns(), Stage.LEAVING
