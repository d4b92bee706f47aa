"""A stock vector env whose factory captures a queue: peer_worker_dies.py gymnasium|sb3."""

import functools
import multiprocessing
import sys

from tests.vector.envs import Faulty

if __name__ == "__main__":
    if sys.argv[1] == "gymnasium":
        from gymnasium.vector import AsyncVectorEnv

        make = functools.partial(AsyncVectorEnv, context="spawn")
    else:
        from stable_baselines3.common.vec_env import SubprocVecEnv

        make = functools.partial(SubprocVecEnv, start_method="spawn")
    queue = multiprocessing.get_context("spawn").Queue()
    envs = make([lambda: (queue.put("captured"), Faulty(fault="os._exit"))[1]])
    print(queue.get(timeout=100))
    envs.reset()
    envs.step([0])
