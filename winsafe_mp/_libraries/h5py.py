"""HDF5 opens and locks its files in C."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from .._files import temps
from .._files.classify import LOCKED, Diagnosis, Verdict, diagnose
from .._files.waiting import protected

__all__ = ["open_file"]


def open_file(stock: Callable[..., None]) -> Callable[..., None]:
    def __init__(self: Any, name: Any, mode: str = "r", *args: Any, **kwargs: Any) -> None:
        def open_at(path: Any) -> None:
            stock(self, path, mode, *args, **kwargs)

        if not isinstance(name, (str, bytes, os.PathLike)):
            return open_at(name)
        path = os.fsdecode(name)

        def judge(error: OSError) -> Diagnosis:
            if f"GetLastError() = {LOCKED})" in str(error):  # Another program has it open through HDF5.
                return Diagnosis(Verdict.HELD, LOCKED, path, unlinking=False)
            return diagnose(error, path)

        # Not "a" or "r+": their callers go on to read what is in the file.
        written = path if mode == "w" else None
        protected(lambda: open_at(name), written, lambda: open_at(temps.scratch_path(path)), judge)

    return __init__
