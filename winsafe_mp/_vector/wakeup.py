"""The cheapest wake-up that each system has. A wakeup is a hint only: the control words hold the truth.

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
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from .._processes import Inherited

__all__ = ["WAKEUP_BYTES", "Wakeup", "Wakeups", "new_wakeup"]

WAKEUP_BYTES = 64  # Room for a `sem_t`, on a cache line of its own.


class Wakeup(Protocol):
    wake: Callable[[], object]

    def attach(self, memory: mmap.mmap, *, first: bool) -> None: ...
    def wait(self, seconds: float) -> bool: ...
    def waiter(self, done: Any) -> Callable[[], object]:
        """Return a function that sets `done`, then waits for this wakeup with no timeout."""

    def close(self) -> None: ...


if sys.platform == "win32":
    import _winapi

    from .. import _win32

    class _Event:
        def __init__(self, offset: int) -> None:
            self.handle: Any = _win32.create_event(manual_reset=False)

        def __getstate__(self) -> dict[str, object]:
            return {"handle": Inherited(self.handle)}

        def attach(self, memory: mmap.mmap, *, first: bool) -> None:
            self.wake: Callable[[], object] = functools.partial(_win32.set_event, self.handle)

        def wait(self, seconds: float) -> bool:
            return _winapi.WaitForSingleObject(self.handle, int(seconds * 1000)) != _win32.WAIT_TIMEOUT

        def waiter(self, done: Any) -> Callable[[], object]:
            return functools.partial(_win32.signal_and_wait, done.handle, self.handle, _winapi.INFINITE)

        def close(self) -> None:
            _winapi.CloseHandle(self.handle)

    class Wakeups:
        def __init__(self, wakeups: Sequence[Any]) -> None:
            handles, size = [wakeup.handle for wakeup in wakeups], _win32.MAX_WAIT
            self._groups = [handles[start : start + size] for start in range(0, len(handles), size)]

        def wait_all(self, seconds: float) -> None:
            """Wait until each has been set, or one has taken `seconds`."""
            for group in self._groups:
                if _winapi.WaitForMultipleObjects(group, True, int(seconds * 1000)) == _win32.WAIT_TIMEOUT:
                    return

    def new_wakeup(offset: int) -> Wakeup:
        return _Event(offset)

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
            self.timed_wait = functools.partial(libc.sem_timedwait, self._pointer)

        def wait(self, seconds: float) -> bool:
            return not self.timed_wait(_deadline(seconds))

        def waiter(self, done: Any) -> Callable[[], object]:
            wake, wait, pointer = done.wake, _libc().sem_wait, self._pointer
            return lambda: (wake(), wait(pointer))

        def close(self) -> None:
            """It goes with its memory."""

    _Timespec = ctypes.c_long * 2

    def _deadline(seconds: float) -> Any:
        return _Timespec(*divmod(time.time_ns() + int(seconds * 1e9), 1_000_000_000))

    class _Pipe:
        def __init__(self, offset: int) -> None:
            self._ends: Sequence[Any] = os.pipe()
            os.set_blocking(self._ends[1], False)

        def __getstate__(self) -> dict[str, object]:
            return {"_ends": [Inherited(end) for end in self._ends]}

        def attach(self, memory: mmap.mmap, *, first: bool) -> None:
            self._poller = select.poll()
            self._poller.register(self._ends[0], select.POLLIN)
            self.wake: Callable[[], object] = self._wake

        def _wake(self) -> None:
            try:
                os.write(self._ends[1], b"!")
            except BlockingIOError:
                return  # It is set already.

        def wait(self, seconds: float) -> bool:
            return bool(self._poller.poll(seconds * 1000) and os.read(self._ends[0], 4096))

        def waiter(self, done: Any) -> Callable[[], object]:
            return lambda: (done.wake(), os.read(self._ends[0], 4096))

        def close(self) -> None:
            for end in self._ends:
                os.close(end)

    class Wakeups:
        def __init__(self, wakeups: Sequence[Any]) -> None:
            # The last to be woken is likely the last to finish, and then the others need no system call.
            self._wakeups = wakeups[::-1]
            self._timed_waits = [
                wakeup.timed_wait for wakeup in self._wakeups if isinstance(wakeup, _Semaphore)
            ]

        def wait_all(self, seconds: float) -> None:
            """Wait until each has been set, or about `seconds` have passed."""
            if self._timed_waits:
                deadline = _deadline(seconds)
                for wait in self._timed_waits:
                    if wait(deadline):
                        return
            else:
                all(wakeup.wait(seconds) for wakeup in self._wakeups)

    USE_SEMAPHORES = sys.platform == "linux"

    def new_wakeup(offset: int) -> Wakeup:
        return _Semaphore(offset) if USE_SEMAPHORES else _Pipe(offset)
