"""One blocked call on a pipe, a queue or a lock, which raises once it is known to be hopeless."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .._base.background import background
from .._base.this_process import this_process
from .._crash import ctrl_c
from . import blocking
from .ends import CHILD_TICK, End

if TYPE_CHECKING:
    from .judging import Judging

# The longest pause of a wait in a child. It must poll: a lock cannot be awaited along with anything else.
_LONGEST_SLEEP = 4.0


class Wait(blocking.Blocked):
    """One blocked call. Use it in a `with` block, and call `tick()` after each wait that times out.

    Attributes:
        seconds: How long the call is to wait next.
    """

    def __init__(self, *ends: End, forever: bool = True) -> None:
        super().__init__(ends, forever=forever)
        self.seconds = ends[0].tick
        self._judging: Judging | None = None

    def __exit__(self, kind: object, error: object, frames: object) -> None:
        super().__exit__(kind, error, frames)
        # Keep the proof so far of a wait with a timeout, since its caller may enter it again.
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
        # Act on a proof only after one more wait: the last message may have come during the proof.
        if self.released or (self._judging and self._judging.proved):
            return True
        if any(end.far.inherited is not None for end in self.ends):  # The parent judges such a wait.
            is_urgent = background.is_asked() or this_process.unix_handlers  # Those run between two waits.
            self.seconds = CHILD_TICK if is_urgent else min(2 * self.seconds, _LONGEST_SLEEP)
        # Skip a queue's feeder and a daemon thread: the program does not wait for them, and may yet start the
        # worker that they wait for.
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
    """A queue's write lock, for its feeder thread. The wait for it is watched even where locks are not."""

    def __init__(self, lock: Any, writer: Any) -> None:
        self._acquire, self.release = lock.acquire, lock.release
        # Whoever has the lock waits for the pipe's reader, so this wait counts as one on the pipe too.
        self._end = None if hasattr(lock, "_winsafe_end") else getattr(writer, "_winsafe_end", None)

    def acquire(self) -> bool:
        return bool(
            self._acquire(False) or watched(self._acquire, self._end) if self._end else self._acquire()
        )
