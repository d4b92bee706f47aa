"""safetensors writes its files in Rust. The `save_file` of each framework ends in `serialize_file`."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from .._files.overwrite import overwriting

__all__ = ["serialize_file"]


def serialize_file(stock: Callable[..., None]) -> Callable[..., None]:
    def serialize_file(tensor_dict: Any, filename: Any, *args: Any, **kwargs: Any) -> None:
        with overwriting(os.fspath(filename)) as temp:
            stock(tensor_dict, temp, *args, **kwargs)

    return serialize_file
