"""Its top level only defines things, so a worker need not import it."""

import multiprocessing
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


import mazes  # noqa: E402, F401

gym.register("Maze-v0", Env, kwargs={"size": 50})


def set_up():
    global LEVEL
    LEVEL, Episode.count = 7, 10


def make():
    import mazes  # noqa: F401, F811

    return gym.make("Maze-v0", view=None)


if __name__ == "__main__":
    view = np.frombuffer(multiprocessing.RawArray("d", 3))[1:]
    envs = AsyncVectorEnv([make, lambda: Env(view=view)], initializer=set_up)
    Episode.count = -1

    class Later:
        pass

    envs.call("look", Episode(), lambda: 0)
    *facts, episode, _ = envs.call("look", Episode(), Later())[0]
    print(envs.reset()[0], facts, type(episode) is Episode, Episode.count, view)
    envs.close()
