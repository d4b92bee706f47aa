"""Is this process itself the holder of a file, and may one of its other threads soon close it?"""

from __future__ import annotations

import io
import opcode
import os
import sys
import threading
import traceback
from collections.abc import Iterator
from pathlib import PurePath
from types import BuiltinMethodType, CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

from .classify import MAPPED, SHARING, Diagnosis

if sys.platform == "win32":
    from .. import _win32

__all__ = ["blocking_files", "is_deleted_on_close", "may_soon_close"]

_FILE_TYPES = (io.FileIO, io.BufferedReader, io.BufferedWriter, io.BufferedRandom, io.TextIOWrapper)
_DEPTH = 2  # As in `self.writer.file`.
_LONGEST_LIST = 200


def blocking_files(diagnosis: Diagnosis) -> list[str]:
    """Return the files that this process has open, if they explain the refusal."""
    if sys.platform == "win32" and (path := diagnosis.path):
        # Python's own handles let others read and write, so they do not explain a refused `open()`.
        if diagnosis.unlinking or diagnosis.code == MAPPED or is_deleted_on_close(path):
            return _win32.own_open_files(path)
    return []


def is_deleted_on_close(path: str) -> bool:
    """A `NamedTemporaryFile` can be opened only by those who allow its deletion, which `open()` does not."""
    if sys.platform == "win32":
        read = _win32.GENERIC_READ
        return _win32.probe(path, read, _win32.SHARE_DATA) == SHARING and not _win32.probe(path, read)
    else:
        return False


def may_soon_close(files: list[str]) -> bool:
    """Is another thread in a function that refers to one of `files`, and that opens or closes things?

    A thread that waits for a queue's next item, as a logger does, is idle.
    """
    names = {os.path.basename(each).lower() for each in files}
    for thread, innermost in sys._current_frames().items():
        if thread != threading.get_ident():
            frames = [frame for frame, _ in traceback.walk_stack(innermost)]
            if not any(map(_waits_for_an_item, frames)) and any(_uses(each, names) for each in frames):
                return True
    return False


def _waits_for_an_item(frame: FrameType) -> bool:
    return frame.f_code.co_name == "get" and "queue" in frame.f_globals.get("__name__", "")


def _uses(frame: FrameType, names: set[str]) -> bool:
    code = frame.f_code
    if frame.f_globals is vars(threading):
        closes = code is threading.Timer.run.__code__
    else:
        has_with = opcode.opmap["WITH_EXCEPT_START"] in code.co_code[::2]
        closes = has_with or any("close" in name or "open" in name for name in code.co_names)
    if not closes:
        return False
    values = [*dict(frame.f_locals).values(), *_named_by(code, frame.f_globals)]
    return any(_refers_to(value, names, _DEPTH) for value in values)


def _named_by(code: CodeType, scope: dict[str, Any]) -> list[object]:
    return [*code.co_consts, *map(scope.get, code.co_names)]


def _refers_to(value: Any, names: set[str], depth: int) -> bool:
    if type(value) in _FILE_TYPES:
        try:
            value = value.name
        except (AttributeError, ValueError):  # It wraps a buffer, or has been detached.
            return False
    if issubclass(type(value), (str, PurePath)):
        return os.path.basename(value).lower() in names
    return depth > 0 and any(_refers_to(part, names, depth - 1) for part in _parts(value))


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
        yield from value[:_LONGEST_LIST]
    elif kind is dict:
        yield from list(value.values())[:_LONGEST_LIST]
    elif kind.__dictoffset__ and not issubclass(kind, (type, ModuleType)):
        try:
            yield from list(object.__getattribute__(value, "__dict__").values())
        except AttributeError:
            return
