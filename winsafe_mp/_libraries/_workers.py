"""Find our records of the processes that another library has started."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from .._processes import Worker, worker_of

__all__ = ["records_of"]


def records_of(processes: Iterable[Any]) -> dict[int, Worker]:
    """Map each index to its record. A process that started before `install()`, or not at all, has none."""
    records = {}
    for index, process in enumerate(processes):
        with suppress(AttributeError):
            records[index] = worker_of(process)
    return records
