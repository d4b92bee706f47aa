"""Tell whether a save has failed for lack of room, and overwrite where there is room for only one copy."""

from __future__ import annotations

import errno
import os
import shutil
import traceback
from collections.abc import Callable
from typing import TypeVar

from .._base import log
from .._base.capacity import free_memory
from .names import resolved
from .waiting import ready_to_write

T = TypeVar("T")

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
_NEARLY_FULL = (64 if os.name == "nt" else 1) << 20  # Windows refuses a large write whole, and leaves room.
# torch, safetensors and NumPy report a failed write without its code.
_WITHOUT_CODE = ("RuntimeError", "SafetensorError", "OSError")


def room(path: str) -> int:
    return shutil.disk_usage(_folder(path)).free


def _folder(path: str) -> str:
    return os.path.dirname(resolved(path))


def free_writer(error: BaseException) -> None:
    """Free the locals of the calls that have failed. torch's writer keeps its file open until it is freed."""
    for each in filter(None, (error, error.__context__)):
        traceback.clear_frames(each.__traceback__)  # It leaves the frames that still run.


def may_explain(error: BaseException, path: str) -> bool:
    """May a full disk be why writing `path` has raised `error`? Ask before the partial file is removed."""
    if code := getattr(error, "errno", None):
        return code in _NO_ROOM
    is_vague = type(error).__name__ in _WITHOUT_CODE
    return is_vague and os.path.isdir(_folder(path)) and room(path) < _NEARLY_FULL


def explain(error: BaseException, path: str, outcome: str = "") -> None:
    """Add to `error`, which keeps its type, what has become of `path`."""
    has_code = isinstance(error, OSError) and error.errno
    text = f"{path} was not saved: the disk is {'full' if has_code else 'full, or nearly'}.{outcome}"
    text += " Free some space there, or save to another disk"
    if isinstance(error, OSError) and has_code:
        error.strerror = f"{error.strerror}. {text}"
        error.args = (error.errno, error.strerror)
    else:
        error.args = (f"{error}\n{text}.",)


def overwrite_directly(path: str, write: Callable[[str], T]) -> T:
    """Let the writer use the old file's room. The old content waits in memory, in case the writer fails."""
    log.info(f"{path} is overwritten directly, because its disk has no room for a second copy")
    if (given := ready_to_write(path)) is not path:
        return write(given)
    with open(path, "r+b") as file:
        old = file.read() if os.path.getsize(path) < free_memory() // 2 else None
        file.truncate(0)
    try:
        return write(path)
    except BaseException as error:
        is_full = may_explain(error, path)
        free_writer(error)
        if old is not None:
            with open(path, "wb") as file:
                file.write(old)
        if is_full:
            explain(error, path, "" if old is None else " The old file is unchanged.")
        raise
