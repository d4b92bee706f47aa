"""What `install()` does for the writers in `_files.writers`, and for libraries that open files natively."""

from __future__ import annotations

import io
import os
import sys
import zipfile
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .._base import log
from .._base.errors import FileBusyError
from .._files import temps
from .._files.classify import LOCKED, Cause, Diagnosis, diagnose
from .._files.full_disk import room
from .._files.overwrite import save_whole
from .._files.small_saves import save_bytes
from .._files.waiting import is_file, protected, ready_to_write
from .._files.writers import Writer
from .opening import dump

_SMALL_ARRAY = 1 << 18


def staged(writer: Writer, stock: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a writer to save in a temporary folder first, so that its file appears only when it is whole."""
    is_torch, to_open_file = writer.module.startswith("torch."), dump(writer, stock)

    def save(*args: Any, **kwargs: Any) -> Any:
        def write(temp: str) -> Any:
            result = writer.call_with(given if temp is path else temp, stock, args, kwargs)
            if is_torch and (temp is not path or (is_file(path) and not room(path))) and _is_cut_short(temp):
                raise OSError("torch could not write the end of the file.")
            return [path] if type(result) is list and result == [temp] else result  # As from joblib.

        if not (path := _text_of(given := writer.path_in(args, kwargs))):
            return to_open_file(*args, **kwargs)
        return save_whole(path := writer.saves_to(path), write, any_suffix=writer.any_suffix)

    return save


def staged_array(writer: Writer, stock: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `np.save`. A small array is saved through memory, which is faster, and so pays for the stage."""
    others, ndarray = staged(writer, stock), sys.modules["numpy"].ndarray

    def save(*args: Any, **kwargs: Any) -> Any:
        is_small = len(args) > 1 and type(args[1]) is ndarray and args[1].nbytes < _SMALL_ARRAY
        if not (is_small and not args[1].dtype.hasobject and (path := _text_of(args[0]))):
            return others(*args, **kwargs)
        stock(memory := io.BytesIO(), *args[1:], **kwargs)
        return save_bytes(writer.saves_to(path), memory.getvalue())

    return save


def _text_of(path: object) -> str:
    return text if isinstance(path, (str, os.PathLike)) and isinstance(text := os.fspath(path), str) else ""


def _is_cut_short(path: str) -> bool:
    """Is this an incomplete zip file? torch may not notice that it could not write the last buffer."""
    with open(path, "rb") as file:
        return b"PK".startswith(file.read(2)) and not zipfile.is_zipfile(file)


def wait_first(writer: Writer, stock: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a writer that cannot be retried, such as one that starts ffmpeg, to wait for its file first."""

    def write(*args: Any, **kwargs: Any) -> Any:
        return writer.call_with(ready_to_write(writer.path_in(args, kwargs)), stock, args, kwargs)

    return write


def open_database(writer: Writer, stock: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `sqlite3.connect`, which opens a held file only for reading, so that a later write fails."""
    given_up = set[str]()

    def connect(*args: Any, **kwargs: Any) -> Any:
        if is_file(path := writer.path_in(args, kwargs)) and (name := os.fsdecode(path)) not in given_up:
            try:
                os.close(os.open(name, os.O_RDWR | getattr(os, "O_BINARY", 0)))
            except OSError as error:  # The program may only want to read.
                given_up.add(name)
                log.info(f"SQLite may open {name} only for reading: {error}")
        return stock(*args, **kwargs)

    return connect


def imwrite(writer: Writer, stock: Callable[..., bool]) -> Callable[..., bool]:
    """Wrap `cv2.imwrite`, which opens files in C++, garbles non-ASCII names, and fails without raising."""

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
    """Wrap `cv2.imread`, which would garble a non-ASCII name and miss what our `imwrite` has saved."""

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


def open_hdf5(writer: Writer, stock: Callable[..., None]) -> Callable[..., None]:
    """Wrap `h5py.File.__init__` to wait for a held file. HDF5 opens and locks its files in C."""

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

        # Only a write in mode "w" may be dropped: with "a" or "r+", the caller goes on to read the file.
        written = path if mode == "w" else None
        protected(lambda: open_at(name), written, lambda: open_at(temps.scratch_path(path)), judge)

    return __init__


def share_open(module: ModuleType) -> None:
    """Give IPython the patched `io.open`. A cell's `open` calls the one that IPython found at its start."""
    vars(module)["io_open"] = io.open
