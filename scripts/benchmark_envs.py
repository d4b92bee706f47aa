"""The benchmark's workloads. They stand apart so that a worker can import them without torch."""

import time

import gymnasium as gym
import numpy as np


class Frames(gym.Env):
    """An Atari-sized frame per step, after `loops` turns of a Python loop."""

    observation_space = gym.spaces.Box(0, 255, (210, 160, 3), np.uint8)
    action_space = gym.spaces.Discrete(2)

    def __init__(self):
        self.loops, self.frame = 0, np.ones(self.observation_space.shape, np.uint8)

    def reset(self, *, seed=None, options=None):
        return self.frame, {}

    def step(self, action):
        spin(self.loops)
        return self.frame, 0.0, False, False, {}


def spin(loops):
    for _ in range(loops):
        pass


def loops_per_millisecond():
    """Work is counted in loops: a clock would go on running while a worker waits for a core."""
    times = []
    for _ in range(20):
        started = time.perf_counter()
        spin(200_000)
        times.append(time.perf_counter() - started)
    return int(200 / sorted(times)[10])


def cartpole():
    return gym.make("CartPole-v1")
