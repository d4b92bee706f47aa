"""Stable-Baselines3 empties a checkpoint before it writes the new one."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .._files.overwrite import overwriting

__all__ = ["save_model", "save_normalizer", "save_replay_buffer"]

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
