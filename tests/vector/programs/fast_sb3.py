import sys

from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv

import winsafe_mp
from tests.vector.envs import Faulty


class Needy(Faulty):
    def use_the_rest(self):
        import stable_baselines3 as early
        from stable_baselines3.common.atari_wrappers import ClipRewardEnv  # noqa: F401
        from stable_baselines3.common.monitor import Monitor

        light = "torch" not in sys.modules
        import stable_baselines3.common.env_util as util
        from stable_baselines3.common.vec_env.vec_normalize import VecNormalize

        same = util.Monitor is Monitor is early.common.monitor.Monitor
        return light, same, early.common.vec_env.VecNormalize is VecNormalize, early.PPO.__name__


if __name__ == "__main__":
    winsafe_mp.install(fast_envs=True)
    envs = make_vec_env(Needy, vec_env_cls=SubprocVecEnv)
    envs.reset()
    print(type(envs).__module__, envs.step([0])[1], envs.env_method("facts")[0][1])
    print(*envs.env_method("use_the_rest")[0], envs.env_method("get_total_steps"))
    envs.close()
