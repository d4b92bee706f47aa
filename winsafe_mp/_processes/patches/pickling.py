"""Say where the fault lies when a message cannot be pickled."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .backend import Backend

__all__ = ["dumps"]


def dumps(backend: Backend, stock: Callable[..., Any]) -> Callable[..., Any]:
    def dumps(cls: type, obj: object, *args: Any, **kwargs: Any) -> Any:
        try:
            return stock(cls, obj, *args, **kwargs)
        except Exception as error:
            backend.explain(error, [("obj", obj)], backend.pickler, at_start=False)
            raise

    return dumps
