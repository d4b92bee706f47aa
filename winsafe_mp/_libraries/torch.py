"""PyTorch writes its files in C++, where `open()` is not involved."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from .._files.overwrite import overwriting

__all__ = ["jit_save", "save"]


def save(stock: Callable[..., None]) -> Callable[..., None]:
    def save(obj: Any, f: Any, *args: Any, **kwargs: Any) -> None:
        with _checkpoint(f) as target:
            stock(obj, target, *args, **kwargs)

    return save


def jit_save(stock: Callable[..., None]) -> Callable[..., None]:
    def save(m: Any, f: Any, *args: Any, **kwargs: Any) -> None:
        with _checkpoint(f) as target:
            stock(m, target, *args, **kwargs)

    return save


@contextmanager
def _checkpoint(file: Any) -> Iterator[Any]:
    if not isinstance(file, (str, os.PathLike)) or not isinstance(path := os.fspath(file), str):
        yield file
        return
    with overwriting(path) as temp:
        yield file if temp is path else temp
        if temp is not path and _is_cut_short(temp):
            raise OSError(f"{path} was not replaced: the new file is incomplete. Is the disk full?")


def _is_cut_short(path: str) -> bool:
    """Do not count on torch to notice that the last buffer of its archive could not be written."""
    with open(path, "rb") as file:
        return b"PK".startswith(file.read(2)) and not zipfile.is_zipfile(file)
