"""An id that is registered under the guard. The variable LIKE_FORK sets that option."""

import os

import gymnasium as gym

import winsafe_mp

winsafe_mp.install(like_fork=os.environ["LIKE_FORK"] == "True")


def make_env():
    return gym.make("Late-v0")


if __name__ == "__main__":
    gym.register("Late-v0", "gymnasium.envs.classic_control:CartPoleEnv")
