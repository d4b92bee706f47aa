"""Frames: who has called, and which of them a traceback shows."""

from __future__ import annotations

import sys
from collections.abc import Container, Iterator
from types import FrameType, TracebackType
from typing import NoReturn


def callers(frame: FrameType | None = None, *, skipping: Container[str] = ()) -> Iterator[FrameType]:
    """Yield `frame`, or else the caller's, and those further out, but for the packages in `skipping`."""
    # Not a generator itself, whose caller would be whatever first advances it, such as a comprehension.
    return _outwards(frame or sys._getframe(1), skipping)


def _outwards(frame: FrameType | None, skipping: Container[str]) -> Iterator[FrameType]:
    while frame:
        if package_of(frame) not in skipping:
            yield frame
        frame = frame.f_back


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def package_of(frame: FrameType) -> str:
    return module_of(frame).partition(".")[0].replace("_frozen_", "")


def uncaught_error() -> BaseException | None:
    """Return the error that has ended the program.

    Python leaves it in `sys`. So do test runners and prompts, which go on, but from frames of their own.
    """
    frames = getattr(sys, "last_traceback", None)
    if not frames or hasattr(sys, "ps1"):
        return None
    outer = frames.tb_frame.f_back
    is_caught = outer and any(callers(outer, skipping=("winsafe_mp", "runpy", "__main__")))
    return None if is_caught else getattr(sys, "last_value", None)


def raise_in_place(error: BaseException, context: BaseException | None) -> NoReturn:
    """Raise `error` as if `context` were being handled. `from None` would hide the user's own error too."""
    try:
        raise error
    finally:
        error.__context__ = context
        del error, context  # A cycle through this frame would keep a caught error alive.


def without_our_frames(frames: TracebackType | None) -> TracebackType | None:
    """Drop the outermost frames of a traceback that only lead to the program's own code."""
    while frames and frames.tb_frame.f_globals.get("__name__", "").startswith(("winsafe_mp.", "contextlib")):
        frames = frames.tb_next
    return frames
