"""Keep one copy of large arrays for all workers: in shared memory, which each maps copy-on-write.

A segment has no name, so the system frees it with its last handle and view, however the processes end.
"""

from __future__ import annotations

import mmap
import os
import sys
import weakref
from collections.abc import Sequence
from typing import Any

LARGE = 1 << 20  # Bytes. A smaller buffer is cheaper to copy.

_CHUNK = 1 << 18
_FILE_MAP_COPY = 1

# By the address and the size of a buffer: where it was last stored, for as long as a worker uses that.
_stored: dict[tuple[int, int], tuple[weakref.ref[Segment], int]] = {}


class Segment:
    """Owns a descriptor, or on Windows a handle, of shared memory. Nobody changes it once it is filled."""

    def __init__(self, handle: int) -> None:
        self.handle = handle
        weakref.finalize(self, _close, handle).atexit = False

    def private_view(self, offset: int, size: int) -> Any:
        """Map a part, so that what is written to it stays in this view."""
        return _map(self.handle, offset, size, private=True)


def store(buffers: Sequence[memoryview]) -> list[tuple[Segment, int]]:
    """Return the segment and the offset of each buffer. Raises `OSError` if there is no room.

    One that an earlier start has stored is compared byte for byte, and stored again only if it has changed.
    """
    import numpy as np

    arrays = [np.frombuffer(each, np.uint8) for each in buffers]
    keys = [(each.ctypes.data, each.size) for each in arrays]
    places, offsets, end = {}, {}, 0
    for key, array in dict(zip(keys, arrays, strict=True)).items():
        reference, offset = _stored.get(key, (lambda: None, 0))
        if (segment := reference()) and _is_equal(array, _map(segment.handle, offset, array.size)):
            places[key] = segment, offset
        else:
            offsets[key] = array, end
            end += -(-array.size // mmap.ALLOCATIONGRANULARITY) * mmap.ALLOCATIONGRANULARITY
    if offsets:
        segment = Segment(_create(end))
        for key, (array, offset) in offsets.items():
            _write(segment.handle, offset, array)
            places[key], _stored[key] = (segment, offset), (weakref.ref(segment), offset)
    for key, (reference, _) in list(_stored.items()):
        if reference() is None:
            _stored.pop(key, None)
    return [places[key] for key in keys]


def _is_equal(array: Any, view: Any) -> bool:
    stored, starts = sys.modules["numpy"].frombuffer(view, array.dtype), range(0, array.size, _CHUNK)
    return all((array[each : each + _CHUNK] == stored[each : each + _CHUNK]).all() for each in starts)


def _view_at(address: int, size: int, *unmap: Any) -> Any:
    """Return a buffer, which is unmapped with the last array on it. An `mmap` would cost a descriptor."""
    import ctypes

    view = (ctypes.c_ubyte * size).from_address(address)
    weakref.finalize(view, *unmap).atexit = False
    return view


if sys.platform == "win32":
    import _winapi

    _close = _winapi.CloseHandle

    def _create(size: int) -> int:
        from .._win32 import win_memory

        return win_memory.create_mapping(size)

    def _map(handle: int, offset: int, size: int, *, private: bool = False) -> Any:
        from .._win32 import win_memory

        access = _FILE_MAP_COPY if private else _winapi.FILE_MAP_WRITE
        address = _winapi.MapViewOfFile(handle, access, offset >> 32, offset & 0xFFFFFFFF, size)
        return _view_at(address, size, win_memory.unmap_view, address)

    def _write(handle: int, offset: int, array: Any) -> None:
        sys.modules["numpy"].frombuffer(_map(handle, offset, array.size), array.dtype)[:] = array

else:
    from .._base.linux import memfd_create

    _close = os.close

    def _create(size: int) -> int:
        return memfd_create("winsafe_mp data")

    def _map(handle: int, offset: int, size: int, *, private: bool = False) -> Any:
        from ctypes import CDLL, c_int, c_int64, c_size_t, c_void_p, get_errno

        libc = CDLL(None, use_errno=True)
        libc.mmap.restype, libc.mmap.argtypes = c_void_p, (c_void_p, c_size_t, c_int, c_int, c_int, c_int64)
        access = mmap.PROT_READ | (mmap.PROT_WRITE if private else 0)
        address = libc.mmap(None, size, access, mmap.MAP_PRIVATE, handle, offset)
        if address == c_void_p(-1).value:
            raise OSError(get_errno(), f"Cannot map shared data: {os.strerror(get_errno())}")
        return _view_at(address, size, libc.munmap, c_void_p(address), c_size_t(size))

    def _write(handle: int, offset: int, array: Any) -> None:
        """Use `pwrite`: if memory runs out it raises, where a store to a mapped view would give a signal."""
        done = 0
        while done < array.size:
            done += os.pwrite(handle, array[done:], offset + done)
