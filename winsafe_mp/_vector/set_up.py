"""The worker's half of `WorkerSpec`: get ready to build envs, and unpickle their factories."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from typing import Any, NamedTuple

from .._pickling import publish
from .._processes.script import import_on_demand
from .control import NO_ENV
from .registry import register_specs

__all__ = ["Inheritance", "load_factory", "prepare"]


class Inheritance(NamedTuple):
    """What can reach a worker only among the arguments of its process."""

    shared: list[object]
    live: dict[int, Any] | None  # After a fork: the factories by index, and the initializer as NO_ENV.


def prepare(inheritance: Inheritance, preparation: bytes) -> None:
    publish.shared[:] = inheritance.shared
    script, specs, initializer = pickle.loads(preparation)
    if script:
        import_on_demand(script)
    register_specs(specs)
    set_up = (
        initializer and pickle.loads(initializer) if inheritance.live is None else inheritance.live[NO_ENV]
    )
    if set_up:
        set_up()


def load_factory(inheritance: Inheritance, index: int, data: bytes) -> Callable[[], Any]:
    factory: Callable[[], Any] = pickle.loads(data) if inheritance.live is None else inheritance.live[index]
    return factory
