import time

from tests.vector.envs import Faulty
from winsafe_mp.gymnasium import AsyncVectorEnv


class Slow(Faulty):
    def step(self, action):
        for turn in range(10):
            turn == 4 and print("stepping", flush=True)
            time.sleep(0.06)
        return super().step(action)


print(AsyncVectorEnv([Slow], step_timeout=2).step([0])[1])
