"""In a worker: put what an env returned into shared memory, and pickle what does not fit there."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .._pickling.messages import dumps
from .buffers import CODES, FINAL, FIRST, INFO, SECOND, Buffers
from .env_runners import Result
from .infos import info_writer

Store = Callable[[Result], bytes | None]


_EXACT_INTEGERS = 2**53


_FLOAT_TYPES = 4  # So many of REWARD_TYPES come before the integers.


def result_store(buffers: Buffers, slot: int, env: int) -> Store:
    """Return a function that stores one env's result, and returns the pickle of the rest, if any."""
    rewards, reward_types, all_flags = (
        memoryview(each) for each in (buffers.rewards, buffers.reward_types, buffers.flags)
    )
    write_observation, write_info = buffers.writer(slot, env), info_writer(buffers, env)

    def store(result: Result) -> bytes | None:
        observation, reward, first, second, extra = result
        codes = CODES.get((type(reward), type(first), type(second)))
        if codes and (codes[0] < _FLOAT_TYPES or -_EXACT_INTEGERS <= int(reward) <= _EXACT_INTEGERS):
            rewards[env] = reward
            reward_types[env], flags = codes
            if first:
                flags |= FIRST
            if second:
                flags |= SECOND
            scalars = None
        else:
            flags, scalars = 0, (reward, first, second)
        if extra:
            if len(extra) == 1:
                if write_info(extra[0]):
                    flags, extra = flags | INFO, None
            elif not scalars and _write_final(buffers, env, extra[0]):
                flags, extra = flags | FINAL, _without_final(*extra)
        all_flags[env] = flags
        pickled = None if write_observation(observation) else (observation,)
        if not (extra or scalars or pickled):
            return None
        names = [*zip(("info", "reset_info"), extra or ()), ("reward", reward)]  # noqa: B905
        return dumps((pickled, scalars, extra), [*names, ("observation", pickled and observation)])

    return store


def _write_final(buffers: Buffers, env: int, info: Any) -> bool:
    """Store the last observation of an SB3 episode in shared memory. Return False if it must be pickled."""
    if type(info) is not dict:
        return False
    last = info["terminal_observation"]
    for finals in buffers.finals:
        if type(last) is np.ndarray and (last.dtype, last.shape) == (finals.dtype, finals.shape[1:]):
            finals[env] = last
            return True
    return False


def _without_final(info: dict[str, Any], reset_info: Any) -> tuple[Any, Any] | None:
    """Return what is left to pickle. The parent can make an info that has only SB3's own two entries."""
    if len(info) == 2 and type(reset_info) is dict and not reset_info:
        return None
    return {**info, "terminal_observation": None}, reset_info
