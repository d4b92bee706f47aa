"""cloudpickle, set up for sending work to a child process."""

from __future__ import annotations

import ast
import functools
import io
import marshal
import sys
import types
from collections import ChainMap
from collections.abc import Callable, Collection, Mapping
from typing import Any

import cloudpickle

from .._pickling.parts import is_shared
from .publish import publish, set_aside

__all__ = ["dumps_by_value", "importable_from_main"]


class _Pickler(cloudpickle.CloudPickler):  # type: ignore[misc]
    def __init__(
        self,
        file: io.BytesIO,
        reducers: Mapping[type, Callable[[Any], Any]],
        by_name: Collection[str],
        shared: list[object] | None,
    ) -> None:
        # cloudpickle's own way drops the file name, and the worker's traceback would then show no source.
        keep_file_names = {types.CodeType: lambda code: (marshal.loads, (marshal.dumps(code),))}
        self.dispatch_table = ChainMap(keep_file_names, cloudpickle.CloudPickler.dispatch_table, reducers)  # type: ignore[arg-type]
        super().__init__(file)
        self.by_name, self.shared = by_name, shared
        self.copied: list[object] = []

    def reducer_override(self, value: Any) -> Any:
        if issubclass(type(value), (type, types.FunctionType)) and value.__module__ == "__main__":
            name = value.__qualname__
            if vars(sys.modules["__main__"]).get(name) is value:
                if name in self.by_name:
                    return NotImplemented
                self.copied.append(value)
        if self.shared is not None and is_shared(value):
            return set_aside(value, self.shared)
        return super().reducer_override(value)


class _Published:
    def __init__(self, value: object, copied: list[object]) -> None:
        self._arguments = value, copied  # The list fills while the value is pickled, and comes after it.

    def __reduce__(self) -> tuple[Any, ...]:
        return publish, self._arguments


def dumps_by_value(
    value: object,
    reducers: Mapping[type, Callable[[Any], Any]] | None = None,
    by_name: Collection[str] = (),
    shared: list[object] | None = None,
) -> bytes:
    """Pickle `value` with copies of lambdas, closures, and what the script defines, except `by_name`.

    Queues, locks and the like can be pickled only while a process starts. With `shared` they are added
    to that list instead, which must reach the child as an argument and go into `publish.shared`.
    """
    file = io.BytesIO()
    pickler = _Pickler(file, reducers or {}, by_name, shared)
    pickler.dump(_Published(value, pickler.copied))
    return file.getvalue()


def importable_from_main() -> frozenset[str]:
    """Name the functions and classes that a child gets by importing the script again.

    Those are best sent by name, as `pickle` does: a copy would drag along every global that it uses.
    """
    main = sys.modules["__main__"]
    name, path = getattr(getattr(main, "__spec__", None), "name", ""), getattr(main, "__file__", None)
    # multiprocessing never imports a package's `__main__.py` again. IPython sets `__file__` during %run.
    if not path or name.rpartition(".")[2] == "__main__":
        return frozenset()
    return _top_level_names(path)


@functools.cache
def _top_level_names(path: str) -> frozenset[str]:
    try:
        with open(path, "rb") as file:
            body = ast.parse(file.read()).body
    except (OSError, SyntaxError, ValueError):  # Frozen, compiled, or edited since: copies work too.
        return frozenset()
    kinds = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
    guarded = [node for each in body if isinstance(each, ast.If) for node in ast.walk(each)]
    redefined = {node.name for node in guarded if isinstance(node, kinds)}
    return frozenset(node.name for node in body if isinstance(node, kinds)) - redefined
