"""How to start a process."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

__all__ = ["Options"]


class Options(NamedTuple):
    """Our own classes carry one as `_winsafe_options`."""

    pickler: Callable[[Any], bytes] | None = None
    import_main: bool | None = None  # Given by a caller that sends the script's globals itself.
    threads: int | None = None
    awaited: bool = False  # The caller will raise its failure, though it holds no pipe.
    popen: Callable[[Any], Any] | None = None  # Starts the process in place of a spawn, and ends it with us.
