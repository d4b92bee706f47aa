"""The worker's half of `WorkerSpec`: get ready to build envs, and unpickle their factories."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from typing import Any, NamedTuple

from .._processes.script import fill_main, load
from .control import NO_ENV

__all__ = ["Inheritance", "load_factory", "prepare"]


class Inheritance(NamedTuple):
    """What can reach a worker only among the arguments of its process."""

    shared: list[object]
    live: dict[int, Any] | None  # After a fork: the factories by index, and the initializer as NO_ENV.


def prepare(inheritance: Inheritance, preparation: bytes) -> None:
    if inheritance.live is None:
        image, initializer = pickle.loads(preparation)
        fill_main(image, inheritance.shared)
        set_up = initializer and load(initializer)
    else:
        set_up = inheritance.live[NO_ENV]
    if set_up:
        set_up()


def load_factory(inheritance: Inheritance, index: int, unit: Any) -> Callable[[], Any]:
    factory: Callable[[], Any] = load(unit) if inheritance.live is None else inheritance.live[index]
    return factory
