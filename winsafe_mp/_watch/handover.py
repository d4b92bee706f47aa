"""Note which pipes and locks are pickled while a worker starts, since that worker will have them."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any

from .._base import forks

if TYPE_CHECKING:
    from .._base.backend import Backend
    from .._crash.record import Worker
    from .ends import End

_thread = threading.local()
forks.at_fork(forks.ForkStage.TABLES, in_child=lambda: vars(_thread).clear())


class Handover:
    """In its `with` block, the pipes and locks that this thread pickles are noted as going to `worker`.

    Attributes:
        popen: The stock object that starts it. Set once the worker is known to get our set-up, which one
            that another library launches does not.
    """

    def __init__(self, backend: Backend, worker: Worker) -> None:
        self.backend, self.worker = backend, worker
        self.ends: list[End] = []
        self.popen: Any = None

    def __enter__(self) -> None:
        self._outer, _thread.handover = current(), self

    def __exit__(self, *exception: object) -> None:
        _thread.handover = self._outer


def current() -> Handover | None:
    return getattr(_thread, "handover", None)


def hand_over(end: End) -> int | None:
    """Note that `end` is being pickled. Return its number if it goes to a worker that we watch."""
    handover = current()
    if handover is None or handover.popen is None:
        end.mark_unwatched()
        return None
    if end not in handover.ends:
        handover.ends.append(end)
    return end.token
