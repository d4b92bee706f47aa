"""Its top level seeds NumPy, so a worker must import it."""

import logging
import sys
import wave  # noqa: F401 - a worker has it only if it imports the script.

import gymnasium as gym
import numpy as np

from winsafe_mp.gymnasium import AsyncVectorEnv

LEVEL = 1


class Episode:
    count = 0


class Env(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(100)

    def __init__(self, size=0, view=None):
        self.size, self.view = size, view

    def reset(self, *, seed=None, options=None):
        return self.size, {}

    def look(self, *given):
        Episode.count += 1
        if self.view is not None:
            self.view[1] = 4
        return LEVEL, Episode.count, "wave" in sys.modules, Episode(), lambda: 0


np.random.seed(0)

if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, stream=sys.stdout)
    LEVEL, Episode.count = 2, 5
    envs = AsyncVectorEnv([lambda: Env(np.random.randint(100))])
    print(envs.reset()[0], envs.call("look")[0][:3])
    envs.close()
