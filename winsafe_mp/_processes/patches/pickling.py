"""Say where the fault lies when a message cannot be pickled."""

from __future__ import annotations

import functools
from typing import Any

from .backend import Backend

__all__ = ["hook"]


def hook(backend: Backend) -> None:
    pickler = backend.reduction.ForkingPickler
    stock = pickler.dumps.__func__

    @functools.wraps(stock)
    def dumps(cls: type, obj: object, *args: Any, **kwargs: Any) -> Any:
        try:
            return stock(cls, obj, *args, **kwargs)
        except Exception as error:
            backend.explain(error, [("obj", obj)], backend.pickler, at_start=False)
            raise

    pickler.dumps = classmethod(dumps)
