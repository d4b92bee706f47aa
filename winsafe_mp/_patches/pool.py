"""Make a stock `Pool` fail the task of a worker that died, where it would wait for ever.

Each worker keeps a note of its stage (`pool_worker`). The pool's own result thread reads the notes of the
dead, and delivers the errors. A worker that died in mid-message leaves a queue that nobody can read, and
then every task fails. Every task also fails if no worker can start.
"""

from __future__ import annotations

import math
import re
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

from .._base import log
from .._base.backend import Backend
from .._base.errors import WorkerDied
from .._base.settings import long_wait_seconds, settings
from .._base.timer import Timer
from .._crash import ctrl_c, printing
from .._crash.exit_codes import last_line
from .._crash.record import Worker
from .._crash.report import Ending, Notice
from .._crash.starting import is_starting_like_fork
from .._watch.ends import TICK
from .._watch.popen import records_of, worker_of
from .pool_worker import Note, Stage, task_of, work

_IDLE_LOOK = 2.0  # Seconds between looks at the workers of a pool that has no task.


class _Watch:
    """Follows the workers of one pool, and stands between the pool and its two queues.

    The pool's threads refer to this object. So it must not refer to the pool, which would never be freed.
    """

    def __init__(self, backend: Backend, pool: Any) -> None:
        self.backend = backend
        # A pool from our `get_context` raises at once. Any other waits where the stock one could recover.
        self._is_ours = _is_ours(pool)
        self.broken: Exception | None = None
        self.started = self.terminating = self.stopped = self._finished = False
        self.starts_like_fork = self.is_replacing = self._has_worked = False
        self.notes: dict[Any, Note] = {}
        self._cache, self._read_lock, self._write_lock = (
            pool._cache,
            pool._inqueue._rlock,
            pool._outqueue._wlock,
        )
        self._reader, self._writer = pool._outqueue._reader, pool._outqueue._writer
        self._size, self._stock_put = pool._processes, pool._quick_put
        self._errors: deque[tuple[int, int, BaseException]] = deque()
        self.unanswered: set[tuple[int, int]] = set()  # The tasks that have been sent, and are not lost.
        self._answered: set[tuple[int, int]] = set()  # A worker can die just after its result was sent.
        self._failed_starts, self._failing_since, self._causes = 0, 0.0, set[str]()
        self._lock, self._next_look = threading.RLock(), Timer(TICK)
        pool._quick_put, pool._quick_get, pool._outqueue.put = (
            self._put_task,
            self._get_result,
            self._put_last,
        )
        # The stock thread that replaces workers also wakes for an unread result, and then competes for the
        # GIL with the thread that is to read it. It needs only this notifier, and the workers' sentinels.
        self._notifier = pool._change_notifier
        pool._get_sentinels = [self._notifier._reader].copy
        for connection in (pool._inqueue._writer, self._reader, self._writer):
            connection._winsafe_ticker = weakref.proxy(self)  # A cycle would keep the pipes open.

    def tick(self) -> float:
        """Called while one of the pool's threads waits in mid-message."""
        self.look()
        if self.broken or self.stopped:
            raise BrokenPipeError("The pool has ended.")
        return TICK

    def look(self) -> None:
        """Deal with each worker that has ended since the last look."""
        with self._lock:
            printing.take_failures()
            for process, note in list(self.notes.items()):
                if note.stage() is not Stage.STARTING:
                    self._failed_starts, self._has_worked = 0, True
                worker_of(process).refresh()
                if worker_of(process).exitcode is not None:
                    self._after_end(worker_of(process), self.notes.pop(process))
                    if not (self.terminating or self._finished):
                        # Wake the pool: a program that the worker started may keep its sentinel open.
                        self._notifier.put(None)
            if not self._errors:
                self._answered &= {each.task() for each in list(self.notes.values())}

    def _after_end(self, worker: Worker, note: Note) -> None:
        """Free the locks that the worker held, and fail its task. If that cannot be done, fail them all."""
        stage = note.stage()
        if stage is Stage.WAITING:
            self._read_lock.release()
        elif stage is Stage.STARTING:
            self._failing_since = self._failing_since if self._failed_starts else time.monotonic()
            self._failed_starts += 1
            none_started = all(each.stage() is Stage.STARTING for each in self.notes.values())
            if worker.failed:  # Each cause is shown once, however often the pool tries again.
                printing.mark_reported(worker) if worker.traceback in self._causes else printing.show_now(
                    worker
                )
                self._causes.add(worker.traceback)
            # What the initializer needs, such as a simulator, may still be starting.
            limit = _seconds_to_try(worker)
            long_enough = time.monotonic() - self._failing_since > limit or worker.ending is Ending.NO_GUARD
            often_enough = self._failed_starts > max(2 * self._size, 4)
            is_final = self._is_ours or (
                worker.ready_by and not (self._has_worked or worker.said(Notice.RUNNING)) and worker.ending
            )
            if none_started and (is_final or (long_enough and often_enough)):
                self._break(worker, "while it started, as did every other worker of its pool,")
        elif stage in (Stage.LOADING, Stage.RUNNING, Stage.ANSWERING) and (task := note.task()):
            if stage is Stage.ANSWERING and self._write_lock:
                self._write_lock.release()
            self.unanswered.discard(task)
            if task[0] in self._cache and not self.terminating:
                self._errors.append((*task, printing.raised(worker, "in the middle of a task")))
        elif stage not in (Stage.IDLE, Stage.LEAVING):
            self._break(worker, "in the middle of a message, so that its pool cannot go on,")

    def _break(self, worker: Worker, during: str) -> None:
        if not self.broken:
            self.give_up(worker.error(during) if self.terminating else printing.raised(worker, during))

    def give_up(self, error: Exception) -> None:
        self.broken = error
        self.unanswered.clear()
        for process in list(self.notes):
            process.terminate()

    def speed(self, is_awaited: Callable[[tuple[int, int]], bool]) -> float:
        """How fast do the awaited tasks advance? 1 is as after a fork, which replaces a worker at once."""
        is_replacing, notes = self.is_replacing, self.notes.copy()
        present = [
            note
            for process, note in notes.items()
            if not (note.has_just_left() or is_starting_like_fork(worker_of(process)))
        ]
        is_short = is_replacing or len(present) < len(notes)
        if not is_short or self.broken or self.terminating or self._failed_starts:
            return 1
        awaited = set(filter(is_awaited, self.unanswered.copy()))
        all_run = awaited and awaited <= {note.task_in_hand() for note in present}
        if all_run or any(note.stage() is Stage.WAITING for note in present):
            return 1
        return min(len(present) / int(self._size), 1)

    def acquire(self, lock: Any) -> bool:
        """Acquire `lock` and return True, or return False once a worker's death has broken the pool."""
        while not self.broken:
            if lock.acquire(True, TICK):
                return True
            self.look()
        return False

    def _put_task(self, task: Any) -> None:
        if not self.broken:
            self.unanswered.update(sent := [task[:2]] if task else [])
            try:
                self._stock_put(task)
            except BaseException as error:
                self.unanswered.difference_update(sent)
                if not (isinstance(error, BrokenPipeError) and (self.broken or self.stopped)):
                    raise

    def _put_last(self, sentinel: None) -> None:
        self._finished = True
        lock = self._write_lock
        if not self.broken and (lock is None or self.acquire(lock)):
            try:
                self._writer.send(sentinel)
            except BrokenPipeError:
                pass  # The result thread needs no sentinel once the pool has ended.
            finally:
                if lock is not None:
                    lock.release()

    def _get_result(self) -> Any:
        """For the pool's result thread: return the next real result, or the error of a lost task."""
        reader = self._reader
        while not self.broken:
            self._next_look.seconds = TICK if self._cache or self._failed_starts else _IDLE_LOOK
            if self._next_look.expired():
                self._next_look.reset()
                self.look()
            if self._errors and not reader.poll(0):
                if (error := self._errors.popleft())[:2] not in self._answered:
                    return self._failure(*error)
            elif not self.broken and reader.poll(TICK):
                try:
                    result = self._load(reader.recv_bytes())
                except BrokenPipeError:
                    if not self.broken:
                        raise
                else:
                    if result:
                        self._answered.add(result[:2])
                        self.unanswered.discard(result[:2])
                    return result
        while True:
            for job, result in list(self._cache.items()):
                result._set(*self._failure(job, getattr(result, "_index", 0), self.broken)[1:])
                if job in self._cache:  # An `imap`: end it after this error.
                    result._set_length(result._index)
            if self._finished:
                return None
            time.sleep(TICK)

    def _load(self, message: bytes) -> Any:
        try:
            return self.backend.reduction.ForkingPickler.loads(message)
        except Exception as error:  # Fail the task, or the error would end the result thread and the pool.
            if not (task := task_of(message)):
                raise
            return *task, (False, error)

    def _failure(self, job: int, index: int, error: BaseException) -> tuple[Any, ...]:
        if hasattr(result := self._cache.get(job), "_number_left"):
            result._number_left = 1  # Raise now, not once the map's other parts are done.
        if not self._is_ours:
            vars(error)["_winsafe_unanswered"] = self.unanswered
        return job, index, (False, error)


def _seconds_to_try(worker: Worker) -> float:
    """For how long does a pool replace workers that fail as this one has? Longest after a stock start."""
    error, longest = last_line(worker.traceback).partition(":")[0], long_wait_seconds()
    if not worker.ready_by or re.search("Connection|Timeout|File|Permission|OSError|URL|Rpc", error):
        return longest
    return (
        0 if re.search("Name|Type|Attribute|Import|Module|ZeroDivision|Pickling", error) else min(longest, 20)
    )


def _is_ours(pool: Any) -> bool:
    return hasattr(pool._ctx.Process, "_winsafe_own")


def watch_of(tasks: object) -> _Watch | None:
    """Return the `_Watch` of a task queue, if any. It is read from `__dict__`: a mock has every name."""
    watch: _Watch | None = getattr(tasks, "__dict__", {}).get("_winsafe_watch")
    return watch


def repopulate(backend: Backend, stock: Callable[[Any], None]) -> Callable[[Any], None]:
    def _repopulate_pool(self: Any) -> None:
        kind = backend.queues.SimpleQueue
        queues = self._inqueue, self._outqueue
        familiar = all(
            getattr(type(each), name, None) is getattr(kind, name)
            for each in queues
            for name in ("get", "put")
        )
        if familiar and (settings.installed or _is_ours(self)) and not watch_of(self._inqueue):
            self._inqueue._winsafe_watch = _Watch(backend, self)
        stock(self)

    return _repopulate_pool


def repopulate_static(backend: Backend, stock: Callable[..., None]) -> Callable[..., None]:
    def _repopulate_pool_static(ctx: Any, Process: Any, size: int, pool: Any, tasks: Any, *rest: Any) -> None:
        if (watch := watch_of(tasks)) is None:
            return stock(ctx, Process, size, pool, tasks, *rest)
        made: dict[Any, Note] = {}

        def make(ctx: Any, *, target: Any, args: Any) -> Any:
            note = Note(backend)
            process = Process(ctx, target=work, args=(target, note, *args))
            process._winsafe_awaited, made[process] = True, note
            return process

        try:
            watch.is_replacing = True
            if not watch.broken:
                stock(ctx, make, size, pool, tasks, *rest)
        except Exception as error:  # It would end the pool's thread, and every later task would hang.
            if not watch.started:
                raise
            if not (has_died := isinstance(error, WorkerDied)):  # Before it had read its arguments.
                log.tell_once(f"a Pool could not replace a worker: {type(error).__name__}: {error}")
            if has_died or not pool:  # Otherwise the pool tries again when the next worker ends.
                watch.give_up(error)
        finally:
            started = [list(made)[index] for index in records_of(made)]
            watch.notes.update({each: made[each] for each in started})
            watch.is_replacing = False
        watch.started = True
        watch.starts_like_fork |= any(worker_of(each).ready_by for each in started)

    return _repopulate_pool_static


def map_async(backend: Backend, stock: Callable[..., Any]) -> Callable[..., Any]:
    """Choose a map's chunk size for the full pool.

    The stock one divides by the workers of the moment. While they are being replaced there may be none: for
    an instant after a real fork, but for as long as a start takes after any other.
    """

    def _map_async(
        self: Any, func: Any, iterable: Any, mapper: Any, chunksize: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        if chunksize is None and watch_of(self._inqueue):
            self._check_running()
            iterable = iterable if hasattr(iterable, "__len__") else list(iterable)
            chunksize = math.ceil(len(iterable) / (4 * max(self._processes, len(self._pool))))
        return stock(self, func, iterable, mapper, chunksize, *args, **kwargs)

    return _map_async


def help_stuff_finish(backend: Backend, stock: Callable[..., None]) -> Callable[..., None]:
    def _help_stuff_finish(tasks: Any, task_handler: threading.Thread, size: int) -> None:
        if (watch := watch_of(tasks)) is None:
            return stock(tasks, task_handler, size)
        # The stock way takes the workers' lock, which a dead one may hold, and reads what blocks the task
        # thread. Here that thread's write gives up by itself, once no worker can read half a task.
        watch.terminating = True
        if ctrl_c.interrupted_here():  # Ctrl-C is ending the `with` block.
            ctrl_c.note_interrupt()
        watch.acquire(tasks._rlock)
        watch.stopped = True

    return _help_stuff_finish
