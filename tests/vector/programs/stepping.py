import os
import time
from functools import partial

from tests.vector.envs import Faulty
from winsafe_mp.gymnasium import AsyncVectorEnv


class Slow(Faulty):
    def step(self, action):
        time.sleep(0.05)
        return super().step(action)


envs = AsyncVectorEnv([partial(Slow, ".", index) for index in range(2)])
envs.step([0, 0])  # The first fills caches in `except` blocks, where Ctrl-C would print two tracebacks.
try:
    print("ready", os.getpid(), flush=True)
    while True:
        envs.step([0, 0])
finally:
    print("saved")
    envs.close()
