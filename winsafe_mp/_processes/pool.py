"""A `Pool` whose task fails with `WorkerDied` when its worker dies, where the stock one waits for ever.

The stock pool's workers share two locked queues, so one that is killed can jam them all, and nobody
knows which task it had. Here each worker has a pipe and a thread of its own. The stock class still
provides `map`, `apply_async` and the rest, which only put tasks on `_taskqueue`.
"""

from __future__ import annotations

import os
import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from .._errors import WorkerDied
from .._settings import check_count
from .crash import printing
from .patches import popen
from .patches.backend import Backend, get_backend
from .shutdown import stop

__all__ = ["SafePool"]

_Task = tuple[int, int, Callable[..., Any], tuple[Any, ...], dict[str, Any]]


def _work(backend_name: str, link: Any, initializer: Callable[..., object] | None, initargs: Any) -> None:
    stock = get_backend(backend_name).module("pool")
    if initializer is not None:
        initializer(*initargs)
    link.send(None)
    loads = get_backend(backend_name).reduction.ForkingPickler.loads
    while data := link.recv_bytes():
        try:
            function, args, kwargs = loads(data)
            result = True, function(*args, **kwargs)
        except Exception as error:
            result = False, stock.ExceptionWithTraceback(error, error.__traceback__)
        try:
            data = get_backend(backend_name).reduction.ForkingPickler.dumps(result)
        except Exception as error:
            link.send((False, stock.MaybeEncodingError(error, getattr(result[1], "exc", result[1]))))
        else:
            link.send_bytes(data)
        del result, data
        function = args = kwargs = None


class _Workers:
    """The pool's state. Its threads hold this and not the pool, so an unused pool can be collected."""

    def __init__(
        self, backend: Backend, context: Any, size: int, arguments: Any, tasks_each: int | None
    ) -> None:
        self.backend, self.context, self.arguments, self.tasks_each = backend, context, arguments, tasks_each
        self.batches: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.cache: dict[int, Any] = {}
        self.processes: list[Any] = []
        self.terminated = False
        self._tasks = self._all_tasks()
        self._taking, self._setting, self._starting = threading.Lock(), threading.RLock(), threading.RLock()
        self._broken: WorkerDied | None = None
        self.threads: list[threading.Thread] = []
        try:
            started = [self._start_one() for _ in range(size)]
        except BaseException:
            self.terminate()
            raise
        self.threads = [threading.Thread(target=self._serve, args=each, daemon=True) for each in started]
        for thread in self.threads:
            thread.start()

    def _start_one(self) -> tuple[Any, Any]:
        with self._starting:
            if self.terminated:
                raise EOFError
            near, far = self.context.Pipe()
            with far:
                process = self.context.Process(target=_work, args=(self.backend.name, far, *self.arguments))
                process.name, process.daemon = process.name.replace("Process", "PoolWorker"), True
                process.start()
            self.processes.append(process)
            return process, near

    def _end_one(self, process: Any, link: Any) -> None:
        try:
            if process.is_alive():
                link.send_bytes(b"")
        except ConnectionError:
            pass  # It died just now. Its report is shown when this error is dropped.
        process.join()
        link.close()
        with self._starting:
            self.processes.remove(process)

    def _all_tasks(self) -> Iterator[_Task]:
        batch: Iterable[_Task]
        for batch, set_length in iter(self.batches.get, None):
            count = 0
            for task in batch:
                count += 1
                yield task
            if set_length:
                with self._setting:
                    set_length(count)

    def _serve(self, process: Any, link: Any) -> None:
        done = -1  # Until the worker has said that it is ready.
        while True:
            with self._taking:
                task = next(self._tasks, None)
            if task is None or self.terminated:
                break
            job, index, *call = task
            if job not in self.cache:  # Another part of its `map` has failed already.
                continue
            try:
                if self._broken:
                    raise self._broken
                data = self.backend.reduction.ForkingPickler.dumps(call)
                if process and done >= 0 and not process.is_alive():  # It died while idle.
                    self._end_one(process, link)
                    process = None
                if process is None:
                    (process, link), done = self._start_one(), -1
                if done < 0:
                    link.recv()
                    done = 0
                link.send_bytes(data)
                data = link.recv_bytes()
                done += 1
                result = self.backend.reduction.ForkingPickler.loads(data)
            except Exception as error:
                if self.terminated:
                    break
                result = False, error
                if process and isinstance(error, (EOFError, ConnectionError)) and error is not self._broken:
                    popen.worker_of(process).wait(5)
                    if not isinstance(error, WorkerDied):  # Exit code 0 is a failure too, in mid-task.
                        result = False, printing.raised(popen.worker_of(process), "in the middle of a task")
                    if done < 0:  # It cannot even start, and neither could its replacement.
                        self._broken = result[1]
                    process.kill()
                    self._end_one(process, link)
                    process = None
            self._set(job, index, result)
            del task, call, result
            data = None
            if process and done == self.tasks_each:
                self._end_one(process, link)
                process = None
        if process:
            self._end_one(process, link)

    def _set(self, job: int, index: int, result: tuple[bool, Any]) -> None:
        with self._setting:
            if (waiting := self.cache.get(job)) is None:
                return
            if isinstance(result[1], WorkerDied) and not result[0] and hasattr(waiting, "_number_left"):
                waiting._number_left = 1  # Raise now, not once the map's other parts are done.
            waiting._set(index, result)

    def terminate(self) -> None:
        with self._starting:
            self.terminated = True
            processes = list(self.processes)
        self.batches.put(None)
        stop(processes)
        self.join()

    def join(self) -> None:
        for thread in self.threads:
            if thread is not threading.current_thread():
                thread.join()


class SafePool:
    """A mixin for a backend's `Pool`."""

    _backend: Backend

    def __init__(
        self,
        processes: int | None = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        maxtasksperchild: int | None = None,
        context: Any = None,
    ) -> None:
        self._states = self._backend.module("pool")
        self._state, self._pool = self._states.INIT, []
        size = self._processes = check_count(
            (os.cpu_count() or 1) if processes is None else processes, "processes", 1
        )
        if maxtasksperchild is not None:
            check_count(maxtasksperchild, "maxtasksperchild", 1)
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")
        workers = self._workers = _Workers(
            self._backend, context, size, (initializer, tuple(initargs)), maxtasksperchild
        )
        self._taskqueue, self._cache, self._pool = workers.batches, workers.cache, workers.processes
        self._terminate = self._backend.util.Finalize(self, workers.terminate, exitpriority=15)
        self._state = self._states.RUN

    def close(self) -> None:
        if self._state == self._states.RUN:
            self._state = self._states.CLOSE
            self._taskqueue.put(None)

    def join(self) -> None:
        if self._state == self._states.RUN:
            raise ValueError("Pool is still running")
        self._workers.join()
