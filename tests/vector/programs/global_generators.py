"""Print what envs draw from the global generators: global_generators.py WORKERS SEED_ON_IMPORT [torch]."""

import os
import random
import sys
from functools import partial

import gymnasium as gym
import numpy as np

from winsafe_mp.gymnasium import AsyncVectorEnv

WORKERS, ON_IMPORT, *TORCH = sys.argv[1:]
torch = TORCH and __import__("torch")


def seed_all(seed):
    random.seed(seed)
    np.random.seed(seed)
    if torch:
        torch.manual_seed(seed)


def draw():
    numbers = [random.gauss(0, 1), np.random.randn(), np.random.rand()]
    return np.array([*numbers, torch.randn(1).item() if torch else random.random()])


seed_all(os.getpid() if ON_IMPORT == "pid" else int(ON_IMPORT))


class Draws(gym.Env):
    observation_space, action_space = gym.spaces.Box(-9, 9, (4,), np.float64), gym.spaces.Discrete(2)

    def __init__(self, habit):
        self.habit, self.steps = habit, 0
        self.first = draw() if habit == "draws when built" else np.zeros(4)
        if habit == "has its own kind" and hasattr(np.random, "set_bit_generator"):  # New in NumPy 1.24.
            np.random.set_bit_generator(np.random.PCG64(5))

    def reset(self, *, seed=None, options=None):
        if self.habit == "seeds in reset":
            seed_all(seed)
        return self.first, {}

    def step(self, action):
        self.steps += 1
        if self.habit == "seeds late" and self.steps == 2:
            seed_all(9)
        is_idle = self.habit == "seeds late" and self.steps < 2
        return np.zeros(4) if is_idle else draw(), 0.0, False, False, {}

    def ask(self):
        return draw()


if __name__ == "__main__":
    habits = ["draws when built", "seeds in reset", "has its own kind", "seeds late", "draws", "draws"]
    factories = [partial(Draws, each) for each in habits]
    if WORKERS == "stock":
        envs = gym.vector.AsyncVectorEnv(factories, context="spawn")
    else:
        envs = AsyncVectorEnv(factories, workers=int(WORKERS))
    seen = [envs.reset(seed=3)[0], *(envs.step([0] * 6)[0] for _ in range(4)), np.array(envs.call("ask"))]
    for each in np.stack(seen, 1):
        print(each.tolist())
    envs.close()
