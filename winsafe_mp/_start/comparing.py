"""In a worker: when to compare its globals with its parent's."""

from __future__ import annotations

from .._base import advice, background
from .._base.timer import Timer
from .._crash.printing import NOTE_DELAY
from .._state import differences
from .asking import asker


def look_for_differences(work: object) -> None:
    """Have the parent told of the globals that differ, unless `work` sets them in its first seconds."""
    if differences.look_at(work):
        timer = Timer(NOTE_DELAY)

        def look_again() -> None:
            differences.look_again()
            if timer.expired():
                background.stop_calling(look_again)

        background.each_tick(look_again)


class Tasks:
    """Goes along with the tasks of a pool's or an executor's worker."""

    def __init__(self, initializer: object) -> None:
        self._is_new, asker.is_untouched = False, initializer is None

    def before(self, task: object, function: object) -> None:
        asker.is_untouched = False
        self._is_new = differences.is_new_task(function)
        if self._is_new:
            look_for_differences(task)

    def after(self, error: object) -> None:
        if self._is_new:
            differences.look_again()
        if error is not None:
            differences.add_advice(error)
            advice.keep_for_parent(error)
