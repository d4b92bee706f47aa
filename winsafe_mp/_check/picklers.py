"""cloudpickle, set up to carry a factory as the stock vector envs do under `install()`."""

from __future__ import annotations

import io
import marshal
import sys
import types
from collections import ChainMap
from typing import Any

import cloudpickle

from .._pickling.parts import is_shared
from .publish import publish, set_aside

__all__ = ["dumps_by_value"]


class _Pickler(cloudpickle.CloudPickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, shared: list[object]) -> None:
        # cloudpickle's own way drops the file name, and the worker's traceback would then show no source.
        keep_file_names = {types.CodeType: lambda code: (marshal.loads, (marshal.dumps(code),))}
        self.dispatch_table = ChainMap(keep_file_names, cloudpickle.CloudPickler.dispatch_table)
        super().__init__(file)
        self.shared = shared
        self.copied: list[object] = []

    def reducer_override(self, value: Any) -> Any:
        is_definition = issubclass(type(value), (type, types.FunctionType)) and value.__module__ == "__main__"
        if is_definition and vars(sys.modules["__main__"]).get(value.__qualname__) is value:
            self.copied.append(value)
        return set_aside(value, self.shared) if is_shared(value) else super().reducer_override(value)


class _Published:
    def __init__(self, value: object, copied: list[object]) -> None:
        self._arguments = value, copied  # The list fills while the value is pickled, and comes after it.

    def __reduce__(self) -> tuple[Any, ...]:
        return publish, self._arguments


def dumps_by_value(value: object, shared: list[object]) -> bytes:
    """Pickle `value` with copies of lambdas, closures, and what the script defines.

    Queues, locks and the like can be pickled only while a process starts. They are added to `shared`
    instead, which must reach the child as an argument and go into `publish.shared`.
    """
    file = io.BytesIO()
    pickler = _Pickler(file, shared)
    pickler.dump(_Published(value, pickler.copied))
    return file.getvalue()
