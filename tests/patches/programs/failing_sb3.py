import multiprocessing

import numpy as np
from failing_envs import METHOD, build, closed, common, error_of
from stable_baselines3.common.vec_env import SubprocVecEnv

if __name__ == "__main__":
    if METHOD == "fork":
        multiprocessing.set_forkserver_preload(["stable_baselines3"])
    envs = build(SubprocVecEnv, None, "raise")
    text = error_of(envs.step, np.zeros(2, int))
    assert "(env 1, pid" in text and "no level" in text
    assert closed(envs) == [0]
    common(SubprocVecEnv)
