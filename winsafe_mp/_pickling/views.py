"""Send arrays as a fork passes them on: those in shared memory stay shared, and the others are copies."""

from __future__ import annotations

import gc
import mmap
import pickle
import sys
from collections.abc import Container
from typing import Any

from .segments import LARGE

_SMALL = 100_000  # A view's base array is sent whole if it has no more than this many bytes.
_attached: list[object] = []  # Kept alive: a collected `SharedMemory` unmaps itself under its arrays.


def owners(array: Any) -> list[Any]:
    """Return the array, what it is a view of, what that is a view of, and so on."""
    chain = [array]
    while True:
        last = chain[-1]
        following = last.obj if isinstance(last, memoryview) else getattr(last, "base", None)
        if following is None:
            following = getattr(last, "_b_base_", None)  # A part of a ctypes array or structure.
        if following is None:
            return chain
        chain.append(following)


def shared_owner(array: Any) -> Any:
    """Return the object that holds the memory of `array`, if other processes can see that memory."""
    *views, owner = owners(array)
    if isinstance(owner, mmap.mmap):
        if hasattr(views[-1], "filename"):  # NumPy's memmap, whose mode "c" keeps changes private.
            return views[-1] if views[-1].mode != "c" else None
        return None if memoryview(owner).readonly else owner
    is_tensor = type(owner).__module__.startswith("torch")
    return owner if (owner.is_shared() if is_tensor else hasattr(owner, "_wrapper")) else None


def reduce_view(array: Any, sent: Container[int]) -> tuple[Any, ...] | None:
    """Return a `__reduce__` value that keeps `array` a view, or None. `sent` has the sent arrays' ids."""
    owner = shared_owner(array) if array.size else None
    if owner is None:
        owner = array.base
        whole = type(owner) is type(array) is sys.modules["numpy"].ndarray and owner.flags.forc
        if not (whole and array.size and not owner.dtype.hasobject and owner.dtype.isnative):
            return None
        if id(owner) not in sent and owner.nbytes > max(array.nbytes, _SMALL):
            return None
    offset = array.ctypes.data - _bytes_of(owner).ctypes.data
    source: object = owner
    if isinstance(owner, mmap.mmap):
        source = _shared_memory_of(owner)
    elif hasattr(owner, "filename"):
        if not owner.filename:
            raise pickle.PicklingError("it maps a file that has no name")
        source = owner.filename, "r" if owner.mode == "r" else "r+", owner.offset, owner.nbytes
    return _view, (source, array.shape, array.dtype, offset, array.strides, array.flags.writeable)


def reduce_shared_view(value: Any) -> tuple[Any, ...] | None:
    """For a worker that starts the stock way: keep an array in shared memory shared. None for all else."""
    if type(value) is not getattr(sys.modules.get("numpy"), "ndarray", None):
        return None
    owner = shared_owner(value)
    try:
        return None if owner is None or hasattr(owner, "filename") else reduce_view(value, ())
    except pickle.PicklingError:  # The program's own memory map, which the stock start copies too.
        return None


def is_storage(value: Any) -> bool:
    return type(value).__name__ == "UntypedStorage" and value.device.type == "cpu"


def size_of_copy(value: Any) -> int:
    """Return the bytes of an array or a tensor that would be copied."""
    kind, numpy, torch = type(value), sys.modules.get("numpy"), sys.modules.get("torch")
    if numpy and issubclass(kind, numpy.ndarray):
        return int(value.nbytes) if shared_owner(value) is None else 0
    is_tensor = torch and issubclass(kind, getattr(torch, "Tensor", ()))
    return int(value.numel() * value.element_size()) if is_tensor else 0


def _shared_memory_of(mapping: mmap.mmap) -> object:
    kind = getattr(sys.modules.get("multiprocessing.shared_memory"), "SharedMemory", ())
    holders = gc.get_referrers(mapping)
    for each in (*holders, *gc.get_referrers(*(each for each in holders if type(each) is dict))):
        if isinstance(each, kind):
            return each
    raise pickle.PicklingError("it is a view of a memory map, and a copy would not be shared")


def _bytes_of(owner: Any) -> Any:
    import numpy as np

    if type(owner).__module__.startswith("torch"):
        return owner.new_empty(0).byte().set_(owner.untyped_storage()).numpy()
    if isinstance(owner, np.ndarray):
        return owner.ravel(order="K").view(np.uint8)
    return np.frombuffer(owner, np.uint8)


def _view(source: Any, shape: Any, dtype: Any, offset: int, strides: Any, writeable: bool) -> Any:
    import numpy as np

    view: Any
    if isinstance(source, tuple):
        path, mode, start, size = source
        view = np.ndarray.__new__(
            np.memmap, shape, dtype, whole := np.memmap(path, np.uint8, mode, start, size), offset, strides
        )
        view.__array_finalize__(whole)  # So that `flush()` reaches the file.
        return view
    if type(source).__name__ == "SharedMemory":
        _attached.append(source)
        view = np.ndarray(shape, dtype, source.buf, offset, strides)
    else:
        view = np.ndarray(shape, dtype, _bytes_of(source), offset, strides)
    view.flags.writeable &= writeable
    return view


def reduce_storage(storage: Any) -> tuple[Any, ...]:
    """Pickle a copy of a tensor's memory. torch would move it to shared memory, in the parent too."""
    import ctypes

    # Not through `Tensor.numpy()`, after which the parent's tensor could never be resized.
    memory = (ctypes.c_ubyte * storage.nbytes()).from_address(storage.data_ptr())
    return _storage, (sys.modules["numpy"].frombuffer(memory, "uint8") if len(memory) else None,)


def _storage(data: Any) -> Any:
    import importlib

    torch = importlib.import_module("torch")
    if data is None:
        return torch.UntypedStorage()
    tensor = torch.from_numpy(data)
    if data.size < LARGE:  # Only a clone can be resized.
        tensor = tensor.clone()
    return tensor.untyped_storage()
