"""A Stable-Baselines3 trainer, for trial_night.py. It knows nothing of winsafe_mp."""

import gymnasium as gym
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback
from stable_baselines3.common.vec_env import SubprocVecEnv

ENVS = 1  # Each of SB3's workers imports torch, which takes most of an ending's time.


class Progress(BaseCallback):
    def _on_step(self):
        return True

    def _on_rollout_end(self):
        with open("progress.csv", "a") as file:
            file.write(f"{self.num_timesteps}\n")
        print("update", flush=True)


if __name__ == "__main__":
    torch.set_num_threads(1)
    env = SubprocVecEnv([lambda: gym.make("CartPole-v1")] * ENVS)
    model = PPO(
        "MlpPolicy", env, n_steps=16, batch_size=16, n_epochs=1, policy_kwargs={"net_arch": [500, 500]}
    )
    print("workers", *(each.pid for each in env.processes), flush=True)
    model.learn(10**9, [CheckpointCallback(16, ".", "model"), Progress()])
