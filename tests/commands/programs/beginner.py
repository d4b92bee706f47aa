"""A script with no guard, with good and bad factories. It trains if all of it is run."""

import argparse
import pathlib
import threading

import gymnasium as gym
import numpy as np

parser = argparse.ArgumentParser()
parser.add_argument("--size", type=int, required=True)
args = parser.parse_args()
LOCK = threading.Lock()


class Maze(gym.Env):
    def __init__(self, dtype="float32"):
        self.observation_space, self.dtype = gym.spaces.Box(0, 1, (args.size,), np.float32), dtype
        self.action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.zeros(3, self.dtype), {}

    def step(self, action):
        return np.zeros(3, self.dtype), 0.0, False, False, {}


def make_env(name, rank):
    with LOCK:
        return lambda: gym.make(name)


def locked():
    return [lambda: LOCK for _ in range(16)]


def deep(n=40):
    return deeper(n - 1) if n else 1 / 0


def deeper(n):
    return deep(n)


def main():
    pathlib.Path("trained").touch()


main()
envs = gym.vector.AsyncVectorEnv([make_env("CartPole-v1", rank) for rank in range(2)])
