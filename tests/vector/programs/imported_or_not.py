import functools
import sys

from tests.vector.envs import Faulty
from winsafe_mp.gymnasium import AsyncVectorEnv

print(__name__)


@functools.cache  # This pickles by name only.
def make():
    return Faulty()


if __name__ == "__main__":
    if sys.argv[1] == "needed":
        AsyncVectorEnv([make]).close()
    else:
        AsyncVectorEnv([Faulty], import_main=True).close()
