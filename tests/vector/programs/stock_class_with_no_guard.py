import sys

import gymnasium as gym

LEVEL = 1


class Episode:
    count = 0


class Env(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(100)

    def __init__(self, size=0):
        self.size = size

    def reset(self, *, seed=None, options=None):
        return self.size, {}

    def look(self, *given):
        Episode.count += 1
        return LEVEL, Episode.count, "wave" in sys.modules, Episode(), lambda: 0


gym.register("Maze-v0", Env, kwargs={"size": 50})
LEVEL = 3
envs = gym.vector.AsyncVectorEnv([lambda: gym.make("Maze-v0")], context="spawn")
level, _, _, episode, _ = envs.call("look")[0]
print(envs.reset()[0], level, type(episode) is Episode)
envs.close()
