"""Tell what happened: to `logging`, `warnings`, the file of `run --log`, and a console of any encoding."""

from __future__ import annotations

import io
import logging
import os
import sys
import time
import warnings
from collections.abc import Callable

from .settings import settings

logger = logging.getLogger("winsafe_mp")
# What a user must see is raised or warned. Without this, `logging` would print it a second time.
logger.addHandler(logging.NullHandler())

_open_logs: dict[str, int] = {}
_told: set[str] = set()
to_parent: Callable[[str, str], bool] | None = None  # Set in a worker that has a crash report.


def debug(message: str) -> None:
    logger.debug("%s", message)


def info(message: str) -> None:
    _record(logging.INFO, message)


def warning(message: str) -> None:
    _record(logging.WARNING, message)


def tell(message: str) -> None:
    """Log `message`, and print it too."""
    info(message)
    to_stderr(f"winsafe_mp: {message}")


def tell_once(message: str) -> None:
    if message not in _told:
        _told.add(message)
        tell(message)


def tell_parent(message: str, key: str = "") -> None:
    """In a worker: have the parent print `message`, once for all its workers.

    A later message with the same `key` takes its place, and an empty one takes it back.
    """
    if not (to_parent and to_parent(key or message, message)) and message:
        tell_once(f"warning: {message}")


def warn(message: str, category: type[Warning]) -> None:
    """Warn from the caller's own line: the first outside this package, however deep the call came."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").split(".")[0] in ("winsafe_mp", "contextlib"):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def open_log(path: str) -> int:
    """Return a descriptor on which each write lands whole at the end, whoever else writes.

    It stays open, so no other program can lock the log against this process later.
    """
    if path not in _open_logs:
        if sys.platform == "win32":
            from .._win32 import win_files

            _open_logs[path] = win_files.open_for_append(path)
        else:
            _open_logs[path] = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
    return _open_logs[path]


def _record(level: int, message: str) -> None:
    logger.log(level, "%s", message)
    # Not a Handler: that needs the logger's level lowered, which would fill the script's own logs too.
    if settings.log_file:
        line = f"{time.strftime('%Y-%m-%d %H:%M:%S')} pid {os.getpid()} {message}\n"
        try:
            os.write(open_log(settings.log_file), line.encode("utf-8", "backslashreplace"))
        except OSError as error:
            to_stderr(f"winsafe_mp cannot write to its log ({error}), so this goes here:\n{line}")


def printable(text: str, stream: object) -> str:
    """Escape the characters that `stream` cannot encode."""
    encoding = getattr(stream, "encoding", None) or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def to_stderr(text: str) -> None:
    stream = sys.stderr
    if stream is not None and not getattr(stream, "closed", False):  # pythonw.exe has none.
        stream.write(printable(text.rstrip("\n") + "\n", stream))
        stream.flush()


def screen() -> str:
    """Name what `sys.stderr` writes to. Empty if that is nothing, or a window such as IDLE's or Jupyter's."""
    if not isinstance(stream := sys.stderr, io.TextIOWrapper):
        return ""
    try:
        status = os.fstat(stream.fileno())
        return f"{status.st_dev}/{status.st_ino}/{status.st_mode}/{stream.isatty()}"
    except (OSError, ValueError):
        return ""
