"""NumPy's old `randint` gives a C `long`, which has 64 bits on Linux and 32 on Windows."""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import ctypes
import functools
import gc
from typing import Any

from .._base.own_code import is_called_by_own_code

_INT32 = range(-(1 << 31), 1 << 31)


def widen_randint(random: Any) -> None:
    """Give own code Linux's type. Where the range fits in 32 bits, both types draw the same numbers."""
    kind, int64 = random.RandomState, sys.modules["numpy"].int64
    if hasattr(stock := kind.randint, "_winsafe_widened"):  # The module has been reloaded.
        return

    @functools.wraps(stock)
    def randint(self: Any, /, low: Any, high: Any = None, size: Any = None, dtype: Any = int) -> Any:
        is_small = (
            type(low) is int and low in _INT32 and (high is None or (type(high) is int and high in _INT32))
        )
        if dtype is not int or (size is None and is_small) or not is_called_by_own_code():
            return stock(self, low, high, size, dtype)
        drawn = stock(self, low, high, size, int64)
        return int(drawn) if size is None and type(drawn) is int64 else drawn

    # The class refuses `setattr`, and a subclass would miss the generators that libraries make.
    vars(randint)["_winsafe_widened"] = True
    (attributes,) = gc.get_referents(vars(kind))
    attributes["randint"] = randint
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(kind))
    random.randint = random.mtrand.randint = random.mtrand._rand.randint
