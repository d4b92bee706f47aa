"""OpenCV opens files in C++, garbles names that are not ASCII, and reports a failure only by its result."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from .. import _log
from .._errors import FileBusyError
from .._files.waiting import is_file, ready_to_write

__all__ = ["imread", "imwrite", "video_writer"]


def imwrite(stock: Callable[..., bool]) -> Callable[..., bool]:
    def imwrite(filename: Any, img: Any, *args: Any, **kwargs: Any) -> bool:
        import cv2

        path = os.fspath(filename) if isinstance(filename, os.PathLike) else filename
        # Only a file that exists can be held.
        if not isinstance(path, str) or "." not in path or (path.isascii() and not is_file(path)):
            return stock(filename, img, *args, **kwargs)
        encoded, data = cv2.imencode(path[path.rindex(".") :], img, *args, **kwargs)
        if not encoded:
            return False
        try:
            with open(path, "wb") as file:
                file.write(data.data)
        except FileBusyError:
            raise
        except OSError as error:
            _log.to_stderr(f"cv2.imwrite returns False: {error}")  # OpenCV too prints, and does not raise.
            return False
        return True

    return imwrite


def imread(stock: Callable[..., Any]) -> Callable[..., Any]:
    """The stock function would look for the garbled name, and miss what `imwrite` has just saved."""

    def imread(filename: Any, *args: Any, **kwargs: Any) -> Any:
        import cv2
        import numpy

        flags = args[0] if args else kwargs.get("flags", cv2.IMREAD_COLOR)
        is_usual = isinstance(flags, int) and len(args) < 2 and "dst" not in kwargs
        if not is_usual or str(filename).isascii() or not is_file(filename):
            return stock(filename, *args, **kwargs)
        data = numpy.fromfile(filename, numpy.uint8)
        return cv2.imdecode(data, flags) if data.size else None

    return imread


def video_writer(stock: type) -> type:
    class VideoWriter(stock):  # type: ignore[misc]
        __doc__, __module__, __qualname__ = stock.__doc__, stock.__module__, stock.__qualname__

        def __init__(self, *args: Any, **kwargs: Any) -> None:
            _when_ready(super().__init__, *args, **kwargs)

        def open(self, *args: Any, **kwargs: Any) -> Any:
            return _when_ready(super().open, *args, **kwargs)

    return VideoWriter


def _when_ready(method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if args:
        args = (ready_to_write(args[0]), *args[1:])
    elif "filename" in kwargs:
        kwargs["filename"] = ready_to_write(kwargs["filename"])
    return method(*args, **kwargs)
