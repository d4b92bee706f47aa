"""A `Manager`'s server gets the parent's state only once a message names one of the program's modules."""

from __future__ import annotations

import io
import pickle
import sys
from typing import Any

from .._base.backend import Backend
from .asking import asker


def ask_at_first_own_object(backend: Backend, own_modules: set[str], recursion_limit: int) -> None:
    sys.setrecursionlimit(recursion_limit)
    asker.is_waiting_for_state = True

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if module in own_modules:
                asker.ask_for_state()
            return super().find_class(module, name)

    loads = staticmethod(lambda data, **options: Unpickler(io.BytesIO(data), **options).load())
    backend.reduction.ForkingPickler.loads = loads
