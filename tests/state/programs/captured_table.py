import functools

import gymnasium as gym
import numpy as np

from winsafe_mp.gymnasium import AsyncVectorEnv


class Env(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(2)

    def __init__(self, table):
        self.table = table

    def add(self):
        self.table[0] += 1
        return int(self.table[0])


if __name__ == "__main__":
    envs = AsyncVectorEnv([functools.partial(Env, np.ones(10**6))] * 3, workers=2)
    print(envs.call("add"))
    envs.close()
