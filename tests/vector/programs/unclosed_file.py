import os
import sys

from tests.vector.envs import Faulty
from winsafe_mp.gymnasium import AsyncVectorEnv


def make():
    sys.kept = open("notes.txt", "w")  # noqa: SIM115
    sys.kept.write(str(os.getppid()))
    return Faulty()


AsyncVectorEnv([make]).close()
print(int(open("notes.txt").read()) == os.getpid())  # noqa: SIM115
