"""Train, save onto a held checkpoint, and then lose a worker."""

import contextlib
import os

import gymnasium as gym


class Crashes(gym.Wrapper):
    def step(self, action):
        if os.path.exists("crash"):
            os._exit(7)
        return super().step(action)


def make_env():
    return Crashes(gym.make("CartPole-v1"))


if __name__ == "__main__":
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import SubprocVecEnv

    from tests.files.holds import held_until_retried

    envs = SubprocVecEnv([make_env])
    model = PPO("MlpPolicy", envs, n_steps=64)
    model.learn(64).save("model")
    with held_until_retried("model.zip") if os.name == "nt" else contextlib.nullcontext():
        model.learn(64, reset_num_timesteps=False).save("model")
    print(PPO.load("model").num_timesteps, flush=True)
    open("crash", "w").close()
    model.learn(64, reset_num_timesteps=False)
