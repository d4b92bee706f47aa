import inspect

import gymnasium as gym
from gymnasium.vector import AsyncVectorEnv

from tests.vector.envs import Faulty
from tests.vector.stock import in_threads


class Mine(AsyncVectorEnv):
    pass


def show(envs):
    envs.reset(seed=0)
    print(type(envs).__module__, isinstance(envs, AsyncVectorEnv), len(envs.processes))
    envs.close()


if __name__ == "__main__":
    print(*list(inspect.signature(AsyncVectorEnv).parameters)[:2])
    show(gym.make_vec("CartPole-v1", 3, vectorization_mode="async"))
    with in_threads():
        show(Mine([Faulty] * 2))
        show(AsyncVectorEnv([Faulty] * 2, copy=False))
        AsyncVectorEnv.poke = lambda self: self.parent_pipes
        show(AsyncVectorEnv([Faulty] * 2))
