"""Shared memory with no name that outlives its users, so nothing leaks however they die."""

from __future__ import annotations

import mmap
import os
import sys
import tempfile
from typing import Any, NamedTuple

from .._base.linux import memfd_create
from .._base.machine import temp_folder
from .._start.sharing import Inherited


class Region(NamedTuple):
    offset: int
    size: int


class Memory:
    """Regions that the parent adds, and that a worker which was started with this object can map."""

    def __init__(self) -> None:
        self._end = 0
        self._place: Any
        if sys.platform == "win32":
            self._place = f"winsafe_mp-{os.urandom(12).hex()}"
        else:
            try:
                self._place = memfd_create("winsafe_mp")
            except OSError:
                with tempfile.TemporaryFile(dir=temp_folder()) as file:
                    self._place = os.dup(file.fileno())

    def __getstate__(self) -> dict[str, object]:
        return {"_place": self._place if sys.platform == "win32" else Inherited(self._place)}

    def add(self, size: int) -> Region:
        size = -(-max(size, 1) // mmap.ALLOCATIONGRANULARITY) * mmap.ALLOCATIONGRANULARITY
        region = Region(self._end, size)
        self._end += size
        if sys.platform != "win32":
            os.ftruncate(self._place, self._end)
        return region

    def map(self, region: Region) -> mmap.mmap:
        """Map `region`. The parent must do so first, and keep it mapped while workers need it."""
        if sys.platform == "win32":
            return mmap.mmap(-1, region.size, tagname=f"{self._place}-{region.offset}")
        else:
            return mmap.mmap(self._place, region.size, offset=region.offset)

    def close(self) -> None:
        if sys.platform != "win32" and self._place is not None:
            os.close(self._place)
        self._place = None
