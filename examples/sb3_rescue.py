"""Stable-Baselines3's PPO loses a worker to a bug in an env, and what it has learned is rescued.

    python examples/sb3_rescue.py

This run is meant to fail, after 10,000 of its 20,000 steps. You see one error, WorkerDied, which names the
worker. The worker's own traceback follows, with the number of the line in BuggyEnv.step that failed. The
model is saved in runs/sb3/rescued, and the last line on the screen has code that loads it.

Now turn the bug off, and train for the steps that remain. The reward, ep_rew_mean, goes on from where it was.

    python examples/sb3_rescue.py --resume --no-bug
"""

import argparse
from pathlib import Path

import gymnasium as gym
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import SubprocVecEnv

import winsafe_mp

FOLDER = Path("runs/sb3")
RESCUED = FOLDER / "rescued"

winsafe_mp.install(rescue=RESCUED)


class BuggyEnv(gym.Wrapper):
    """Records each reward in a list that is too short for a whole run."""

    def __init__(self, env, length):
        super().__init__(env)
        self.history, self.steps = [0.0] * length, 0

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.history[self.steps] = reward  # The bug: an IndexError once the list is full.
        self.steps += 1
        return observation, reward, terminated, truncated, info


def make_env(bug_after=None):
    env = Monitor(gym.make("CartPole-v1"))
    return env if bug_after is None else BuggyEnv(env, bug_after)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--steps", type=int, default=20_000, help="in all, with those of the rescued run")
    parser.add_argument("--bug-after", type=int, default=5_000, help="steps of the second of the two envs")
    parser.add_argument("--no-bug", action="store_true", help="turn the bug off")
    parser.add_argument("--resume", action="store_true", help="go on from the newest rescued model")
    args = parser.parse_args()

    rescues = sorted(RESCUED.glob("*.zip"), key=lambda path: path.stat().st_mtime)
    if args.resume and not rescues:
        parser.error(f"there is no model in {RESCUED}. Run without --resume first.")

    torch.set_num_threads(1)  # More threads only slow so small a network down.
    # Two workers, each with one env. Only the second has the bug.
    env = SubprocVecEnv([make_env, lambda: make_env(None if args.no_bug else args.bug_after)])
    if args.resume:
        model = PPO.load(rescues[-1], env, device="cpu")
        print(f"Resuming after step {model.num_timesteps}, from {rescues[-1]}")
    else:
        model = PPO("MlpPolicy", env, n_steps=500, batch_size=100, seed=0, device="cpu", verbose=1)

    # No try or except is needed: if this fails, winsafe_mp saves the model.
    model.learn(args.steps - model.num_timesteps, reset_num_timesteps=False)

    model.save(FOLDER / "model.zip")
    env.close()
    print(f"Finished after step {model.num_timesteps}. The model is in {FOLDER / 'model.zip'}")


if __name__ == "__main__":
    main()
