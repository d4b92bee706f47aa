"""Add the path to the object at fault to a pickling error, which keeps its type."""

from __future__ import annotations

import sys
from collections.abc import Collection

from .._advice import for_one_error
from .._base import log
from .locate import locate
from .paths import Names, Search, variables

_MOST = 10


def add_faults_to(
    error: Exception, roots: Names, pickler: str, *, at_start: bool, carried: Collection[type]
) -> None:
    if isinstance(error, MemoryError) or hasattr(error, "_winsafe_explained"):
        return
    if fix := for_one_error(error):  # The cause is the memory or the platform, not an object.
        return _add_text(error, fix)
    try:
        found = locate(roots, pickler, at_start=at_start, carried=carried, known=Search(variables()))
        faults = found.or_else(error)
    except Exception as trouble:  # The user's error matters more than our account of it.
        log.warning(f"could not locate the cause of {error!r}: {trouble!r}")
        return
    lines = [f"  {fault}" for fault in faults[:_MOST]]
    if len(faults) > _MOST:
        lines.append(f"  ... and {len(faults) - _MOST} more.")
    _add_text(error, "\n".join(["What cannot be sent to another process:", *lines]))


def _add_text(error: Exception, text: str) -> None:
    vars(error)["_winsafe_explained"] = True
    if len(error.args) == 1 and isinstance(error.args[0], str) and str(error) == error.args[0]:
        error.args = (f"{error.args[0]}\n\n{text}",)
    elif sys.version_info >= (3, 11):
        error.add_note(text)
    else:
        log.warning(text)
