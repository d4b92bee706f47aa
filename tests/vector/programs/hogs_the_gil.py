from concurrent.futures import ThreadPoolExecutor

from tests.vector.envs import Faulty
from winsafe_mp.gymnasium import AsyncVectorEnv


class Hog(Faulty):
    def step(self, action):
        print("hogging")
        sum(range(1 << 60))


with ThreadPoolExecutor(1) as thread:
    envs = thread.submit(AsyncVectorEnv, [Hog]).result()
envs.step([0])
