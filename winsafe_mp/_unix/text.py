"""Text and paths as Linux has them: UTF-8 by default, and `PosixPath` in pickles."""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import pathlib
from collections.abc import Callable
from typing import Any


def open_as_utf8(stock: Callable[..., Any]) -> Callable[..., Any]:
    def open(
        file: Any, mode: str = "r", buffering: int = -1, encoding: Any = None, *more: Any, **options: Any
    ) -> Any:
        is_default = encoding is None and isinstance(mode, str) and "b" not in mode
        return stock(file, mode, buffering, "utf-8" if is_default else encoding, *more, **options)

    return open


def text_encoding(stock: object) -> Callable[..., Any]:
    return lambda encoding, stacklevel=2: "utf-8" if encoding is None else encoding


def make_windows_paths(posix_path: Any) -> None:
    """A pickle from Linux gives its paths as calls of `PosixPath`."""
    stock = posix_path.__new__

    def __new__(cls: type, *parts: Any, **options: Any) -> Any:
        return pathlib.WindowsPath(*parts) if cls is posix_path else stock(cls, *parts, **options)

    posix_path.__new__ = staticmethod(__new__)
