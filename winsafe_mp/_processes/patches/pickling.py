"""Let lambdas, closures and local classes through queues and pipes, and explain what still cannot go."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..._pickling.ladder import dumps_with
from .backend import Backend

__all__ = ["dumps", "reducers"]


def dumps(backend: Backend, stock: Callable[..., Any]) -> Callable[..., Any]:
    def with_pickle(cls: type, obj: object, protocol: int | None = None) -> memoryview:
        return dumps_with(cls, obj, protocol)

    def with_dill(cls: type, obj: object, *args: Any, **kwargs: Any) -> Any:
        try:
            return stock(cls, obj, *args, **kwargs)
        except Exception as error:
            backend.explain(error, [("obj", obj)], "dill", at_start=False)
            raise

    return with_dill if backend.pickler == "dill" else with_pickle


def reducers(backend: Backend, table: dict[type, Callable[[Any], Any]]) -> dict[type, Callable[[Any], Any]]:
    """A pool's worker sends its exception back, so this is where a `NameError` can be given advice."""

    def reduce_name_error(error: Any) -> Any:
        from ..script.advice import like_fork_advice

        kind, arguments, *state = error.__reduce__()
        advice = backend.process.parent_process() and like_fork_advice(str(error))
        return kind, (f"{error}\n\n{advice}",) if advice else arguments, *state

    table[NameError] = reduce_name_error
    return table
