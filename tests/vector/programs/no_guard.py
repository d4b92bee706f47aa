import dataclasses

import gymnasium as gym

from tests.vector.envs import Faulty
from winsafe_mp.gymnasium import AsyncVectorEnv

print("imported")


@dataclasses.dataclass
class Note:
    text: str


class Mine(Faulty):
    def note(self, given):
        return Note(given.text + "!")

    def close(self):
        print("closed")


gym.register("Mine-v0", Mine)
envs = AsyncVectorEnv([lambda: gym.make("Mine-v0")])
print(envs.call("note", Note("hi")) == (Note("hi!"),))
