"""Tell what happened: to `logging`, `warnings`, the run's log file, and a console of any encoding."""

from __future__ import annotations

import io
import os
import sys
import time
import warnings

from .settings import settings
from .stack import callers, package_of
from .this_process import this_process

_DEBUG, _INFO, _WARNING = 10, 20, 30  # The levels of `logging`.
NOTE_DELAY = 3.0  # Seconds in which a living worker may take back what it has given to `tell_parent`.
_open_logs: dict[str, int] = {}


def debug(message: str) -> None:
    _to_logging(_DEBUG, message)


def info(message: str) -> None:
    _record(_INFO, message)


def warning(message: str) -> None:
    _record(_WARNING, message)


def tell(message: str) -> None:
    """Log `message`, and print it too."""
    info(message)
    to_stderr(f"winsafe_mp: {message}")


def is_first_time(topic: object) -> bool:
    """Return True the first time that this process asks about `topic`, for messages shown only once."""
    is_first = topic not in this_process.told
    this_process.told.add(topic)
    return is_first


def tell_once(message: str) -> None:
    if is_first_time(message):
        tell(message)


def tell_parent(message: str, key: str = "") -> None:
    """In a worker: have the parent print `message`, once for all its workers.

    A later message with the same `key` takes its place, and an empty one takes it back.
    """
    if not ((recorder := this_process.recorder) and recorder.note(key or message, message)) and message:
        tell_once(f"warning: {message}")


def warn(message: str, category: type[Warning]) -> None:
    """Warn from the caller's own line: the first outside this package, however deep the call came."""
    is_ours = [package_of(each) in ("winsafe_mp", "contextlib") for each in callers()]
    level = [*is_ours[:-1], False].index(False) + 1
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


def _to_logging(level: int, message: str) -> None:
    """Log `message`, if `logging` is loaded. If not, nobody listens, and its import would slow a start."""
    if (logging := sys.modules.get("logging")) and hasattr(logging, "NullHandler"):  # Its import has ended.
        logger = logging.getLogger("winsafe_mp")
        if not logger.handlers:  # What a user must see is raised or warned. `logging` would print it again.
            logger.addHandler(logging.NullHandler())
        logger.log(level, "%s", message)


def _record(level: int, message: str) -> None:
    _to_logging(level, message)
    # The log file is no `logging.Handler`: that needs a lower level, which would fill the script's logs too.
    if settings.log:
        line = f"{time.strftime('%Y-%m-%d %H:%M:%S')} pid {os.getpid()} {message}\n"
        try:
            os.write(open_log(settings.log), line.encode("utf-8", "backslashreplace"))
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
