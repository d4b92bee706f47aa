"""Which failures the user has seen already, so that one fault is shown once."""

from __future__ import annotations

import time
import weakref

from .._base.errors import WorkerDied
from .._base.log import screen
from .children import living, remembered
from .ctrl_c import interrupted_here
from .record import Event, Worker
from .report import Ending, Notice

_SAME_FAULT_WITHIN = 10.0  # Seconds. Sixteen workers with one bug make one message.
_ENDED_BY_CTRL_C = (-2, 0xC000013A)  # The exit codes of a worker that has no handler for it.
_printed: dict[object, float] = {}  # When each fault was last shown. `_key` tells one from another.
sources: weakref.WeakKeyDictionary[BaseException, Worker] = weakref.WeakKeyDictionary()


def source(error: BaseException | None) -> Worker | None:
    """Return the worker for which `error` was raised."""
    return sources.get(error) if isinstance(error, WorkerDied) else None


def _key(worker: Worker) -> object:
    """Return what is equal for workers that have the same fault."""
    if worker.ending in (Ending.NO_GUARD, Ending.INTERRUPT):
        return worker.ending
    return worker.traceback if worker.ending else worker.label()


def remember(worker: Worker) -> None:
    worker.advance(Event.SEEN)
    now = time.monotonic()
    for key, when in list(_printed.items()):
        if key is not Ending.NO_GUARD and now - when > _SAME_FAULT_WITHIN:
            _printed.pop(key, None)
    _printed[_key(worker)] = now


def printed_itself(worker: Worker) -> bool:
    worker.report.refresh()
    return bool(worker.report.value(Notice.PRINTED) == (screen() or "nowhere"))


def on_screen(worker: Worker) -> bool:
    key = _key(worker)
    return printed_itself(worker) or (key in _printed if key is Ending.NO_GUARD else _lately(key))


def _lately(key: object) -> bool:
    return key in _printed and time.monotonic() - _printed[key] < _SAME_FAULT_WITHIN


def was_ctrl_c(worker: Worker) -> bool:
    if worker.ending is not Ending.INTERRUPT:
        return worker.exitcode in _ENDED_BY_CTRL_C and interrupted_here()
    others = [each for each in [*living(), *remembered()] if each is not worker]
    spared = any(each.ending is not Ending.INTERRUPT for each in living())
    return interrupted_here() or (not spared and any(each.ending is Ending.INTERRUPT for each in others))
