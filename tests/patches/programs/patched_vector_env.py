"""A vector env beside another patcher: patched_vector_env.py PATCHER."""

import sys

import gymnasium

from winsafe_mp.gymnasium import AsyncVectorEnv

if __name__ == "__main__":
    from patchers import PATCHERS

    PATCHERS[sys.argv[1]]()
    envs = AsyncVectorEnv([lambda: gymnasium.make("CartPole-v1")], context="spawn")
    print(envs.reset()[0].shape)
    envs.close()
