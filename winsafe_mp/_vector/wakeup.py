"""The cheapest wake-up that each system has. It is only a hint: `control` says whether there is work.

Linux uses unnamed semaphores in shared memory, and Windows uses events; both cost about half of what
a pipe does. macOS has no timed wait on a semaphore, so it uses pipes.
"""

from __future__ import annotations

import ctypes
import functools
import mmap
import os
import select
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Protocol

from .._start.sharing import Inherited

WAKEUP_BYTES = 64  # Room for a `sem_t`, on a cache line of its own.
USE_SEMAPHORES = sys.platform == "linux"
# Lets another process that is ready have this core. None where nobody stays awake between steps.
give_way: Callable[[], object] | None = getattr(os, "sched_yield", None) if USE_SEMAPHORES else None


class Wakeup(Protocol):
    wake: Callable[[], object]
    untimed_wait: Callable[[], object]

    def attach(self, memory: mmap.mmap, *, first: bool) -> None: ...
    def wait(self, seconds: float) -> bool: ...
    def waiter(self, done: Any) -> Callable[[], object]:
        """Return a function that sets `done`, then waits for this wake-up with no timeout."""

    def close(self) -> None: ...


if sys.platform == "win32":
    import _winapi

    from .. import _win32
    from .._win32 import win_events, win_processes

    give_way = win_processes.give_way

    class _Event:
        def __init__(self, offset: int) -> None:
            self.handle: Any = win_events.create_event(manual_reset=False)

        def __getstate__(self) -> dict[str, object]:
            return {"handle": Inherited(self.handle)}

        def attach(self, memory: mmap.mmap, *, first: bool) -> None:
            self.wake: Callable[[], object] = functools.partial(win_events.set_event, self.handle)
            self.untimed_wait = functools.partial(_winapi.WaitForSingleObject, self.handle, _winapi.INFINITE)

        def wait(self, seconds: float) -> bool:
            return _winapi.WaitForSingleObject(self.handle, int(seconds * 1000)) != _win32.WAIT_TIMEOUT

        def waiter(self, done: Any) -> Callable[[], object]:
            return functools.partial(win_events.signal_and_wait, done.handle, self.handle, _winapi.INFINITE)

        def close(self) -> None:
            _winapi.CloseHandle(self.handle)

    def _kind() -> Any:
        return _Event

    def _waiter_for_all(events: list[Any]) -> Callable[[float], None]:
        handles, size = [event.handle for event in events], _win32.MAX_WAIT
        groups = [handles[start : start + size] for start in range(0, len(handles), size)]

        def wait_all(seconds: float) -> None:
            for group in groups:
                if _winapi.WaitForMultipleObjects(group, True, int(seconds * 1000)) == _win32.WAIT_TIMEOUT:
                    return

        return wait_all

else:

    @functools.cache
    def _libc() -> ctypes.CDLL:
        return ctypes.CDLL(None, use_errno=True)

    class _Semaphore:
        def __init__(self, offset: int) -> None:
            self._offset = offset

        def __getstate__(self) -> dict[str, object]:
            return {"_offset": self._offset}

        def attach(self, memory: mmap.mmap, *, first: bool) -> None:
            libc = _libc()
            self._pointer = ctypes.byref(ctypes.c_char.from_buffer(memory, self._offset))
            if first and libc.sem_init(self._pointer, 1, 0):
                raise OSError(ctypes.get_errno(), "cannot create a semaphore in shared memory")
            self.wake: Callable[[], object] = functools.partial(libc.sem_post, self._pointer)
            self.untimed_wait = functools.partial(libc.sem_wait, self._pointer)
            self.timed_wait = functools.partial(libc.sem_timedwait, self._pointer)

        def wait(self, seconds: float) -> bool:
            return not self.timed_wait(_deadline(seconds))

        def waiter(self, done: Any) -> Callable[[], object]:
            wake, wait = done.wake, self.untimed_wait
            return lambda: (wake(), wait())

        def close(self) -> None:
            """Do nothing: the semaphore is freed with its shared memory."""

    _Timespec = ctypes.c_long * 2

    def _deadline(seconds: float) -> Any:
        return _Timespec(*divmod(time.time_ns() + int(seconds * 1e9), 1_000_000_000))

    class _Pipe:
        def __init__(self, offset: int) -> None:
            self._ends: list[Any] = list(os.pipe())
            os.set_blocking(self._ends[1], False)

        def __getstate__(self) -> dict[str, object]:
            return {"_ends": [Inherited(end) for end in self._ends]}

        def attach(self, memory: mmap.mmap, *, first: bool) -> None:
            self._poller = select.poll()
            self._poller.register(self._ends[0], select.POLLIN)

        def wake(self) -> None:
            with suppress(BlockingIOError, BrokenPipeError):  # It is set already, or its worker is dead.
                os.write(self._ends[-1], b"!")

        def untimed_wait(self) -> bytes:
            return os.read(self._ends[0], 4096)

        def take(self, seconds: float) -> int:
            return len(os.read(self._ends[0], 4096)) if self._poller.poll(seconds * 1000) else 0

        def wait(self, seconds: float) -> bool:
            return bool(self.take(seconds))

        def waiter(self, done: Any) -> Callable[[], object]:
            return lambda: (done.wake(), self.untimed_wait())

        def keep_only_writing_end(self) -> None:
            os.close(self._ends.pop(0))

        def close(self) -> None:
            while self._ends:
                os.close(self._ends.pop())

    def _kind() -> Any:
        return _Semaphore if USE_SEMAPHORES else _Pipe

    def _waiter_for_all(wakeups: list[Any]) -> Callable[[float], None]:
        def wait_on_pipe(seconds: float) -> None:
            missing = len(wakeups)
            while missing > 0 and (taken := wakeups[0].take(seconds)):
                missing -= taken

        if not USE_SEMAPHORES:
            return wait_on_pipe
        # The last to be woken is likely the last to finish, and then the others need no system call.
        timed_waits = [each.timed_wait for each in reversed(wakeups)]

        def wait_all(seconds: float) -> None:
            deadline = _deadline(seconds)
            for wait in timed_waits:
                if wait(deadline):
                    return

        return wait_all


class Wakeups:
    """The parent's wake-ups. Each worker is woken through its `go`, and answers through its `done`.

    Descriptors are few on macOS, so there all workers share one `done`, and a `go` keeps only one end here.
    """

    def __init__(self, memory: mmap.mmap, workers: int) -> None:
        self._memory, self._pipes = memory, sys.platform != "win32" and not USE_SEMAPHORES
        self._go: dict[int, Any] = {}
        self.done: list[Wakeup] = (
            [self._new(0)] * workers if self._pipes else [self._new(2 * each) for each in range(workers)]
        )
        self.wait_all = _waiter_for_all(self.done)  # Until each is set, or about so many seconds have passed.

    def _new(self, place: int) -> Any:
        wakeup = _kind()(place * WAKEUP_BYTES)
        wakeup.attach(self._memory, first=True)
        return wakeup

    @contextmanager
    def new_go(self, worker: int) -> Iterator[Wakeup]:
        """Yield a new wake-up for `worker`, whose process must be started inside this block."""
        go, old = self._new(2 * worker + 1), self._go.get(worker)
        self._go[worker] = go
        if old:
            old.close()
        try:
            yield go
        finally:
            if self._pipes:
                go.keep_only_writing_end()

    def close(self) -> None:
        for wakeup in {*self._go.values(), *self.done}:
            wakeup.close()
