"""The `open` of a cell is IPython's own, which calls the `io.open` that IPython found when it started."""

from __future__ import annotations

import io
from types import ModuleType

from ._rows import OtherShape

__all__ = ["share_open"]


def share_open(module: ModuleType) -> None:
    if "io_open" not in vars(module):
        raise OtherShape("it has no io_open")
    vars(module)["io_open"] = io.open
