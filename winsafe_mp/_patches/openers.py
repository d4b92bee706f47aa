"""Make the libraries that open files without the built-in `open` wait for a held one."""

from __future__ import annotations

import io
import os
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .._base import log
from .._base.errors import FileBusyError
from .._base.patching import OtherShape
from .._files import temps
from .._files.classify import LOCKED, Cause, Diagnosis, diagnose
from .._files.waiting import is_file, protected, ready_to_write

# OpenCV opens files in C++, garbles names that are not ASCII, and reports a failure only by its result.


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
            log.to_stderr(f"cv2.imwrite returns False: {error}")  # OpenCV too prints, and does not raise.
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


def open_video(stock: Callable[..., Any]) -> Callable[..., Any]:
    """For `__init__` and `open`. A subclass would not do: OpenCV frees its instances wrongly, and crashes."""

    def open_when_ready(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if args:
            args = (ready_to_write(args[0]), *args[1:])
        elif "filename" in kwargs:
            kwargs["filename"] = ready_to_write(kwargs["filename"])
        return stock(self, *args, **kwargs)

    return open_when_ready


# HDF5 opens and locks its files in C.


def open_file(stock: Callable[..., None]) -> Callable[..., None]:
    def __init__(self: Any, name: Any, mode: str = "r", *args: Any, **kwargs: Any) -> None:
        def open_at(path: Any) -> None:
            stock(self, path, mode, *args, **kwargs)

        if not isinstance(name, (str, bytes, os.PathLike)):
            return open_at(name)
        path = os.fsdecode(name)

        def judge(error: OSError) -> Diagnosis:
            if f"GetLastError() = {LOCKED})" in str(error):  # Another program has it open through HDF5.
                return Diagnosis(Cause.HELD, LOCKED, path, unlinking=False)
            return diagnose(error, path)

        # Not "a" or "r+": their callers go on to read what is in the file.
        written = path if mode == "w" else None
        protected(lambda: open_at(name), written, lambda: open_at(temps.scratch_path(path)), judge)

    return __init__


# imageio and moviepy have ffmpeg write a video. It cannot be run twice, so the wait comes first.


def imageio_frames(stock: Callable[..., Any]) -> Callable[..., Any]:
    def write_frames(path: Any, *args: Any, **kwargs: Any) -> Any:
        return (yield from stock(ready_to_write(path), *args, **kwargs))

    return write_frames


def moviepy_writer(stock: Callable[..., None]) -> Callable[..., None]:
    def __init__(self: Any, filename: Any, *args: Any, **kwargs: Any) -> None:
        stock(self, ready_to_write(filename), *args, **kwargs)

    return __init__


# The `open` of a cell is IPython's own, which calls the `io.open` that IPython found when it started.


def share_open(module: ModuleType) -> None:
    if "io_open" not in vars(module):
        raise OtherShape("it has no io_open")
    vars(module)["io_open"] = io.open
