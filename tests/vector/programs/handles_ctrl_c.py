import signal
import time

from tests.vector.envs import Faulty
from winsafe_mp.gymnasium import AsyncVectorEnv


class Slow(Faulty):
    def step(self, action):
        self.count or print("ready", flush=True)
        time.sleep(0.3)
        return super().step(action)


envs, pressed, steps = AsyncVectorEnv([Slow]), [], 0
signal.signal(signal.SIGINT, lambda *_: pressed.append(True))
while not pressed:
    steps += 1
    assert envs.step([0])[0] == steps
print(envs.step([0])[0].item() - steps)
