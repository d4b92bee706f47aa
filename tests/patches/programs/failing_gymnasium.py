import sys

import gymnasium as gym
import numpy as np
from failing_envs import METHOD, build, closed, common, error_of


def make(factories):
    return gym.vector.AsyncVectorEnv(factories, context=METHOD)


if __name__ == "__main__":
    envs = build(make, None, "raise")
    text = error_of(envs.step, np.zeros(2, int))
    assert text.startswith("KeyError") and ("env 1 failed" in text or sys.version_info < (3, 11))
    assert closed(envs) == [0, 1]
    envs = build(make, "raise", "exit")
    assert "(env 1, pid" in error_of(envs.step, np.zeros(2, int))
    assert closed(envs) == [0]
    common(make)
