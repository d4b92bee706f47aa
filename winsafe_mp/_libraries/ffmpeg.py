"""imageio and moviepy have ffmpeg write a video. It cannot be run twice, so the wait comes first."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._files.waiting import ready_to_write

__all__ = ["imageio_frames", "moviepy_writer"]


def imageio_frames(stock: Callable[..., Any]) -> Callable[..., Any]:
    def write_frames(path: Any, *args: Any, **kwargs: Any) -> Any:
        return stock(ready_to_write(path), *args, **kwargs)

    return write_frames


def moviepy_writer(stock: Callable[..., None]) -> Callable[..., None]:
    def __init__(self: Any, filename: Any, *args: Any, **kwargs: Any) -> None:
        stock(self, ready_to_write(filename), *args, **kwargs)

    return __init__
