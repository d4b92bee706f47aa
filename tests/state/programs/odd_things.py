"""Objects that pickle would change."""

import collections
import contextvars
import enum
import queue
import types

import numpy as np


class Plugin:
    names = []  # noqa: RUF012

    def __init_subclass__(cls, name):
        cls.names.append(name)


class Node:
    def __init__(self, name):
        self.name, self.neighbours = name, set()

    def __hash__(self):
        return hash(self.name)


class Tally(collections.Counter):
    pass


class Window(collections.deque):
    def __init__(self, size):
        super().__init__(maxlen=size)


class Tagged(np.ndarray):
    tag = None


class Level(enum.Enum):
    EASY = {"lives": 3}  # noqa: RUF012


class Loader:
    def __init__(self):
        self.batches, self.cache = (each for each in "ab"), {}

    def __getstate__(self):
        return {"batches": None, "cache": {}}


mode, jobs, sizes = contextvars.ContextVar("mode", default="train"), queue.SimpleQueue(), {}
keys, proxy = sizes.keys(), types.MappingProxyType(sizes)
