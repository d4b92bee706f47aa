"""One whole SB3 training, unedited, that meets a held checkpoint and then a dead worker."""

import re
import zipfile

import pytest

from .support import WINDOWS, needs

TRAINER = """
    import contextlib, os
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
"""


@needs("stable_baselines3")
@pytest.mark.timeout(700)
def test_a_held_checkpoint_is_saved_and_a_dead_worker_is_named(run, monkeypatch):
    monkeypatch.setattr("tests.support.DEADLINE", 600)
    result = run.protected("--rescue", "rescued", "--log", "run.log", run.write("train.py", TRAINER))
    assert (result.returncode, result.stdout) == (1, "128\n"), result.stderr
    assert result.stderr.count("Traceback (most") == 1
    assert re.search(r"WorkerDied: .*env 0.* exit code 7", result.stderr)
    assert ("model.zip was free after" in (run.folder / "run.log").read_text()) == WINDOWS
    assert zipfile.ZipFile(*(run.folder / "rescued").iterdir()).testzip() is None
