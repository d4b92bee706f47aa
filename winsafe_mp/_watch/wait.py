"""One blocked call on a pipe, a queue or a lock, which raises once it is known to be hopeless."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .._base.background import background
from .._crash import ctrl_c
from . import blocking
from .ends import CHILD_TICK, End

if TYPE_CHECKING:
    from .judging import Judging

_LONGEST_SLEEP = 4.0  # Of a call in a child. A lock cannot be waited for together with anything else.


class Wait(blocking.Blocked):
    """Use it in a `with` block, and call `tick()` each time the call has waited in vain.

    Attributes:
        seconds: How long the call is to wait next.
    """

    def __init__(self, *ends: End, forever: bool = True) -> None:
        super().__init__(ends, forever=forever)
        self.seconds = ends[0].tick
        self._judging: Judging | None = None

    def __exit__(self, kind: object, error: object, frames: object) -> None:
        super().__exit__(kind, error, frames)
        # A wait with a timeout may be entered again, and then goes on with its proof.
        if self.forever and self._judging:
            self._judging.stop()
        if isinstance(error, KeyboardInterrupt):
            ctrl_c.note_interrupt()

    def tick(self) -> float:
        if self.hopeless():
            raise self.error()
        return self.seconds

    def error(self) -> BaseException:
        """Return the error for a hopeless wait, and forget it: a cycle would keep its message's buffer."""
        released, self.released = self.released, None
        return released or (self._judging.error() if self._judging else EOFError())

    def hopeless(self) -> bool:
        self.ticks, thread = self.ticks + 1, threading.current_thread()
        # A proof counts only from the next tick: the last message may have come while it was reached.
        if self.released or (self._judging and self._judging.proved):
            return True
        if any(end.far.inherited is not None for end in self.ends):  # That is for the parent to judge.
            self.seconds = CHILD_TICK if background.is_asked() else min(2 * self.seconds, _LONGEST_SLEEP)
        # The program does not wait for a feeder or a daemon thread, and may yet start what serves it.
        elif not (thread.name == blocking.FEEDER or (thread.daemon and self.ends[0].needs_failure)):
            from .judging import Judging

            self._judging = self._judging or Judging(self.ends, forever=self.forever)
            self._judging.step()
        return False


def watched(acquire: Callable[[bool, float], bool], end: End) -> bool:
    """Take a lock, in a wait that is ended if it is hopeless."""
    if not acquire(True, end.tick):
        with Wait(end) as wait:
            while not acquire(True, wait.tick()):
                pass
    return True


class WriteLock:
    """A queue's write lock, for its feeder. Where locks are not watched, the wait for this one still is."""

    def __init__(self, lock: Any, writer: Any) -> None:
        self._acquire, self.release = lock.acquire, lock.release
        # Whoever has the lock waits for the pipe's reader, so this wait counts as one on the pipe too.
        self._end = None if hasattr(lock, "_winsafe_end") else getattr(writer, "_winsafe_end", None)

    def acquire(self) -> bool:
        return bool(
            self._acquire(False) or watched(self._acquire, self._end) if self._end else self._acquire()
        )
