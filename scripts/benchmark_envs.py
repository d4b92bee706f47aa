"""The benchmark's workloads. They stand apart so that a worker can import them without torch."""

import random
import time

import gymnasium as gym
import numpy as np


class Frames(gym.Env):
    """An Atari-sized frame per step, after the least or the most turns of a Python loop, at random."""

    observation_space = gym.spaces.Box(0, 255, (210, 160, 3), np.uint8)
    action_space = gym.spaces.Discrete(2)

    def __init__(self):
        self.loops, self.frame = None, np.ones(self.observation_space.shape, np.uint8)

    def reset(self, *, seed=None, options=None):
        return self.frame, {}

    def step(self, action):
        if self.loops:
            spin(self.loops["least" if random.random() < 0.5 else "most"])
        return self.frame, 0.0, False, False, {}


class ThreeNumbers(gym.Wrapper):
    """Adds the kind of info that a MuJoCo or an Atari env gives on every step."""

    steps = 0

    def step(self, action):
        observation, reward, terminated, truncated, _ = self.env.step(action)
        self.steps += 1
        info = {"x_position": observation[0], "reward_alive": reward, "frame_number": self.steps}
        return observation, reward, terminated, truncated, info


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


def cartpole_with_info():
    return ThreeNumbers(cartpole())
