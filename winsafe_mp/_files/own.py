"""Is this process itself the holder of a file, and may one of its other threads soon close it?"""

from __future__ import annotations

import io
import itertools
import mmap
import opcode
import os
import re
import sys
import threading
import traceback
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import PurePath
from types import BuiltinMethodType, CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

from .classify import MAPPED, SHARING, Diagnosis

if sys.platform == "win32":
    import msvcrt

    from .. import _win32

__all__ = ["blocking_files", "is_deleted_on_close", "may_soon_close"]

_FILE_TYPES = (io.FileIO, io.BufferedReader, io.BufferedWriter, io.BufferedRandom, io.TextIOWrapper)
_DEPTH = 3  # As in `timer.function.__self__.file`.
_MOST_DESCRIPTORS = 512
_MOST_OBJECTS = 5000  # At each depth.


def blocking_files(diagnosis: Diagnosis) -> dict[int, str]:
    """Return our own handles on the file or folder, with their paths, if they explain the refusal."""
    if sys.platform == "win32" and (path := diagnosis.path):
        # Python's own handles let others read and write, so they do not explain a refused `open()`.
        if diagnosis.unlinking or diagnosis.code == MAPPED or is_deleted_on_close(path):
            return _win32.own_open_files(path)
    return {}


def is_deleted_on_close(path: str) -> bool:
    """A `NamedTemporaryFile` can be opened only by those who allow its deletion, which `open()` does not."""
    if sys.platform == "win32":
        read = _win32.GENERIC_READ
        return _win32.probe(path, read, _win32.SHARE_DATA) == SHARING and not _win32.probe(path, read)
    else:
        return False


def may_soon_close(files: dict[int, str]) -> bool:
    """Is another thread in a function that refers to one of `files`, and that opens or closes things?

    A thread that waits for a queue's next item, as a logger does, is idle.
    """
    names, numbers = {os.path.basename(each).lower() for each in files.values()}, _with_descriptors(files)
    for thread, innermost in sys._current_frames().items():
        if thread != threading.get_ident():
            frames = [frame for frame, _ in traceback.walk_stack(innermost)]
            if not any(map(_waits_for_an_item, frames)) and any(
                _uses(each, names, numbers) for each in frames
            ):
                return True
    return False


def _with_descriptors(handles: Collection[int]) -> set[int]:
    numbers = set(handles)
    if sys.platform == "win32":
        for descriptor in range(_MOST_DESCRIPTORS):
            with suppress(OSError):  # It is not open.
                if msvcrt.get_osfhandle(descriptor) in handles:
                    numbers.add(descriptor)
    return numbers


def _waits_for_an_item(frame: FrameType) -> bool:
    return frame.f_code.co_name == "get" and "queue" in frame.f_globals.get("__name__", "")


def _uses(frame: FrameType, names: set[str], numbers: set[int]) -> bool:
    code = frame.f_code
    words = " ".join(code.co_names).lower()
    has_with = opcode.opmap["WITH_EXCEPT_START"] in code.co_code[::2]
    is_timer = code is threading.Timer.run.__code__
    if not is_timer and (
        frame.f_globals is vars(threading) or not (has_with or re.search("open|load|close", words))
    ):
        return False
    values = [*dict(frame.f_locals).values(), *_named_by(code, frame.f_globals)]
    for _ in range(_DEPTH + 1):
        if any(_name_of(value) in names for value in values):
            return True
        # A number may mean anything, and a map does not tell its file. So these count only beside a close().
        unnamed = (type(each) is mmap.mmap or (type(each) is int and each in numbers) for each in values)
        if (is_timer or "close" in words) and any(unnamed):
            return True
        values = list(itertools.islice((part for value in values for part in _parts(value)), _MOST_OBJECTS))
    return False


def _named_by(code: CodeType, scope: dict[str, Any]) -> list[object]:
    return [*(each for each in code.co_consts if isinstance(each, str)), *map(scope.get, code.co_names)]


def _name_of(value: Any) -> str | None:
    if type(value) in _FILE_TYPES:
        try:
            value = value.name
        except (AttributeError, ValueError):  # It wraps a buffer, or has been detached.
            return None
    return os.path.basename(value).lower() if issubclass(type(value), (str, PurePath)) else None


def _parts(value: Any) -> Iterator[object]:
    """Yield what `value` leads to, without running any code of its class."""
    kind = type(value)
    if kind in (MethodType, BuiltinMethodType):
        yield value.__self__
    elif kind is FunctionType:
        yield from _named_by(value.__code__, value.__globals__)
        for cell in value.__closure__ or ():
            try:
                yield cell.cell_contents
            except ValueError:  # Not assigned yet.
                continue
    elif kind in (list, tuple):
        yield from value[:_MOST_OBJECTS]
    elif kind is dict:
        yield from list(itertools.islice(value.values(), _MOST_OBJECTS))
    elif kind.__dictoffset__ and not issubclass(kind, (type, ModuleType)):
        try:
            yield from list(object.__getattribute__(value, "__dict__").values())
        except AttributeError:
            return
