"""A `Manager`'s server gets the parent's state only once a message names one of the program's modules."""

from __future__ import annotations

import sys

from .._base.backend import Backend
from .._pickling.arrivals import before_each_name
from .asking import asker


def ask_at_first_own_object(backend: Backend, own_modules: set[str], recursion_limit: int) -> None:
    sys.setrecursionlimit(recursion_limit)
    asker.is_waiting_for_state = True
    before_each_name(backend, lambda module, name: asker.ask_for_state() if module in own_modules else None)
