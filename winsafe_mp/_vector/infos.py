"""Carry the `info` that most envs return on every step, a few numbers or small arrays, in shared memory.

The parent learns their keys, types and shapes from pickled infos. An info that differs is still pickled.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .buffers import Buffers, Field, Leaf, fits_as_info

_PLAIN = (float, int, bool)


_NUMBERS = {*_PLAIN, *(np.dtype(code).type for code in "?bhilqBHILQfd")}  # What a memoryview can store.


def form_of(info: Any, envs: int) -> tuple[Field, ...]:
    """Return the key, type and shape of each entry of `info`, or () if it must be pickled."""
    if type(info) is not dict:
        return ()
    fields = []
    for key, value in info.items():
        if type(key) is not str or key.startswith("_") or key == "final_obs":  # Gymnasium has uses for these.
            return ()
        if type(value) in _NUMBERS:
            leaf = Leaf(np.dtype(type(value)), ())
        elif type(value) is np.ndarray and value.dtype.kind in "biufc" and value.ndim:
            leaf = Leaf(value.dtype, value.shape)
        else:
            return ()
        fields.append(Field(key, type(value), leaf))
    return tuple(fields) if fits_as_info(fields, envs) else ()


def info_writer(buffers: Buffers, env: int) -> Callable[[Any], bool]:
    """Return a function that stores one env's info, or returns False if it must be pickled."""
    form = buffers.layout.info
    keys, kinds = [each.key for each in form], [each.kind for each in form]
    arrays = [(each.key, *each.leaf) for each in form if each.kind is np.ndarray]
    columns = [column if column.ndim > 1 else memoryview(column) for column in buffers.infos]

    def write(info: Any) -> bool:
        if type(info) is not dict or [*info] != keys or [*map(type, info.values())] != kinds:
            return False
        for key, dtype, shape in arrays:
            if (value := info[key]).dtype != dtype or value.shape != shape or not value.flags.c_contiguous:
                return False
        try:
            for column, value in zip(columns, info.values()):  # noqa: B905 - the keyword costs time.
                column[env] = value
        except ValueError:  # An int that is too large.
            return False
        return True

    return write if form else lambda info: False


def info_dicts(buffers: Buffers) -> list[dict[str, Any]]:
    """Return an info for each env. Only those with the INFO flag mean anything."""
    infos: list[dict[str, Any]] = [{} for _ in range(buffers.layout.envs)]
    for (key, kind, _), column in zip(buffers.layout.info, buffers.infos, strict=True):
        values = column.tolist() if kind in _PLAIN else map(np.copy, column) if column.ndim > 1 else column
        for info, value in zip(infos, values):  # noqa: B905
            info[key] = value
    return infos
