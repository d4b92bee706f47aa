"""Know when training is between two updates, and hold it there while another thread saves.

An update may step several optimizers. It begins with the one that was the first ever to step, among those
that are still in use.
"""

from __future__ import annotations

import math
import threading
import time
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .signals import PATIENCE

_IN_USE, _IN_USE_IF_LATE = 100, 10  # An optimizer is in use if it has made one of this many last steps.
_LONGEST_SAVE = 600.0


class Updates:
    def __init__(self) -> None:
        self.stepped: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()  # By their ids.
        self.thread = 0  # The one that has made the last step.
        self.hold_by = math.inf  # While a save waits: when to stop training, even within an update.
        self._recent: deque[int] = deque(maxlen=_IN_USE)
        self._place = "between"
        self._lock = threading.RLock()

    def optimizers(self) -> list[Any]:
        return [each for ref in self.stepped.valuerefs() if (each := ref()) is not None]

    def in_use(self, *also: int, steps: int = _IN_USE) -> list[int]:
        recent = {*list(self._recent)[-steps:], *also}
        return [id(each) for each in self.optimizers() if id(each) in recent]

    def before_step(self, optimizer: object) -> None:
        self._place, self.thread = "in a step", threading.get_ident()
        if id(optimizer) not in self.stepped:
            self.stepped[id(optimizer)] = optimizer

    def after_step(self, optimizer: object) -> None:
        self._recent.append(id(optimizer))
        self._place = "after a step"

    def begins_update(self, optimizer: object, *, is_late: bool = False) -> bool:
        first, *others = self.in_use(id(optimizer), steps=_IN_USE_IF_LATE if is_late else _IN_USE)
        return first == id(optimizer) and not (others and self._recent[-1] == first)

    def is_within_update(self) -> bool:
        if self._place == "after a step":
            return self.in_use()[-1:] not in ([], [self._recent[-1]])
        return self._place == "in a step"

    @contextmanager
    def standing_still(self) -> Iterator[None]:
        """For the thread that trains: wait for any other that saves, and keep it from beginning to."""
        before, self._place = self._place, "between"
        is_locked = self._lock.acquire(timeout=_LONGEST_SAVE)
        try:
            yield
        finally:
            self._place = before
            if is_locked:
                self._lock.release()

    @contextmanager
    def held(self) -> Iterator[None]:
        """For any thread: let an update finish if it does so soon, and keep the next from beginning."""
        is_locked = self._lock.acquire(timeout=_LONGEST_SAVE)
        before = self.hold_by  # Within another hold, there is no second wait.
        try:
            self.hold_by = deadline = min(before, time.monotonic() + PATIENCE)
            while self.thread != threading.get_ident() and self.is_within_update():
                if time.monotonic() > deadline + 0.25:  # The step that was running has had time to end.
                    break
                time.sleep(0.005)
            yield
        finally:
            self.hold_by = before
            if is_locked:
                self._lock.release()
