"""Make the libraries that save checkpoints leave the old one whole until the new one is."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .._files.overwrite import overwriting

# PyTorch writes its files in C++, where `open()` is not involved.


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


# safetensors writes its files in Rust. The `save_file` of each framework ends in `serialize_file`.


def serialize_file(stock: Callable[..., None]) -> Callable[..., None]:
    def serialize_file(tensor_dict: Any, filename: Any, *args: Any, **kwargs: Any) -> None:
        with overwriting(os.fspath(filename)) as temp:
            stock(tensor_dict, temp, *args, **kwargs)

    return serialize_file


# Stable-Baselines3 empties a checkpoint before it writes the new one.

Save = Callable[..., None]


def save_model(stock: Save) -> Save:
    return _adding_suffix(stock, ".zip")


def save_replay_buffer(stock: Save) -> Save:
    return _adding_suffix(stock, ".pkl")


def _adding_suffix(stock: Save, suffix: str) -> Save:
    def save(self: Any, path: Any, *args: Any, **kwargs: Any) -> None:
        if not isinstance(path, (str, Path)):
            return stock(self, path, *args, **kwargs)
        name = f"{Path(path)}{'' if Path(path).suffix else suffix}"
        with overwriting(name) as temp:
            stock(self, path if temp is name else temp, *args, **kwargs)

    return save


def save_normalizer(stock: Save) -> Save:
    def save(self: Any, save_path: Any) -> None:
        if not isinstance(save_path, (str, os.PathLike)):
            return stock(self, save_path)
        with overwriting(os.fsdecode(save_path)) as temp:
            stock(self, temp)

    return save
