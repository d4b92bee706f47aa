"""Add the path to the object at fault to a pickling error, which keeps its type."""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterable

from .. import _log
from .locate import locate

__all__ = ["explain"]

_MOST = 10


def explain(
    error: Exception,
    roots: Iterable[tuple[str, object]],
    pickler: str,
    *,
    at_start: bool,
    carried: Collection[type],
) -> None:
    if isinstance(error, MemoryError) or hasattr(error, "_winsafe_explained"):
        return
    try:
        faults = locate(roots, pickler, at_start=at_start, carried=carried).or_else(error)
    except Exception as trouble:  # The user's error matters more than our account of it.
        _log.warning(f"could not locate the cause of {error!r}: {trouble!r}")
        return
    vars(error)["_winsafe_explained"] = True
    lines = [f"  {fault}" for fault in faults[:_MOST]]
    if len(faults) > _MOST:
        lines.append(f"  ... and {len(faults) - _MOST} more.")
    text = "\n".join(["What cannot be sent to another process:", *lines])
    if len(error.args) == 1 and isinstance(error.args[0], str) and str(error) == error.args[0]:
        error.args = (f"{error.args[0]}\n\n{text}",)
    elif sys.version_info >= (3, 11):
        error.add_note(text)
    else:
        _log.warning(text)
