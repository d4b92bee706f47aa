"""The safe context, and the default one's `Process`, `Pipe` and `Queue`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .classes import get_context

if TYPE_CHECKING:
    pass

__all__ = ["Pipe", "Process", "Queue", "get_context"]


_default = get_context()
Pipe = _default.Pipe
Queue = _default.Queue
if TYPE_CHECKING:
    from multiprocessing.context import SpawnProcess as Process
else:
    Process = _default.Process
