"""Learn which functions and classes the messages that this process receives name."""

from __future__ import annotations

import io
import pickle
from collections.abc import Callable
from typing import Any

from .._base.backend import Backend


def before_each_name(backend: Backend, listener: Callable[[str, str], None]) -> None:
    """Call `listener(module, name)` before a message's name is looked up."""

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            listener(module, name)
            return super().find_class(module, name)

    loads = staticmethod(lambda data, **options: Unpickler(io.BytesIO(data), **options).load())
    backend.reduction.ForkingPickler.loads = loads
