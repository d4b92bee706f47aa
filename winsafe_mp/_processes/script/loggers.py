"""Take the program's logging set-up to a worker, or what it logs there would vanish without a word."""

from __future__ import annotations

import logging
import sys
import warnings
from typing import Any

from ..._pickling.call import Call
from ..._pickling.names import is_library

__all__ = ["pack_loggers"]


def pack_loggers() -> list[Call]:
    """Return what a worker must call, for each logger that the program has set up."""
    named = [each for name, each in list(logging.root.manager.loggerDict.items()) if not _is_foreign(name)]
    return [
        Call(_set_up, each.name, each.level, each.propagate, list(map(_pack_handler, each.handlers)))
        for each in (logging.root, *named)
        if isinstance(each, logging.Logger)
        and (each.handlers or each.level != (logging.WARNING if each is logging.root else logging.NOTSET))
    ]


def _is_foreign(name: str) -> bool:
    package = name.partition(".")[0]
    return package == "winsafe_mp" or is_library(package)


def _pack_handler(handler: Any) -> Call:
    kind = type(handler)
    if kind is logging.FileHandler and handler.mode == "a":  # In any other mode, writers erase each other.
        made = Call(kind, handler.baseFilename, "a", handler.encoding, True)
    elif kind is logging.StreamHandler and (handler.stream is sys.stdout or handler.stream is sys.stderr):
        made = Call(kind, handler.stream)
    elif kind.__module__ == "logging.handlers" and kind.__name__ == "QueueHandler":
        made = Call(kind, handler.queue)
    else:
        made = Call(kind) if kind is logging.NullHandler else Call(_Absent, repr(handler))
    return Call(_configure, made, handler.level, handler.formatter, handler.filters)


def _configure(handler: logging.Handler, level: int, formatter: Any, filters: list[Any]) -> logging.Handler:
    handler.level, handler.formatter, handler.filters = level, formatter, filters
    return handler


def _set_up(name: str, level: int, propagate: bool, handlers: list[logging.Handler]) -> None:
    logger = logging.getLogger(name)
    logger.setLevel(level)
    logger.propagate = propagate
    logger.handlers = logger.handlers or handlers  # Importing the script may have made them.


class _Absent(logging.Handler):
    def __init__(self, description: str) -> None:
        super().__init__()
        self._description = description

    def emit(self, record: logging.LogRecord) -> None:
        warnings.warn(
            f"What this worker logs does not reach {self._description}, which stays in the parent. "
            'Use a FileHandler with mode "a", or a QueueHandler.',
            RuntimeWarning,
            stacklevel=1,
        )
