"""End `learn()` in many ways and check each rescue. The last way is a closed console."""

import contextlib
import io
import os
import pathlib
import warnings

import gymnasium as gym
import torch
from stable_baselines3 import A2C, DQN
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import winsafe_mp
from tests.long_runs.programs.endings import close_console, end_as_windows_does


class Early(A2C):
    def learn(self, steps, callback):  # As in sb3_contrib, it does not call its base class.
        callback(None, None)


winsafe_mp.install(rescue="night's/runs")
folder = pathlib.Path("night's/runs").absolute()
os.chdir("..")


class Late(Early):
    def learn(self, steps, callback):
        callback(None, None)


def plain():
    return DummyVecEnv([lambda: gym.make("CartPole-v1")])


def fail(model, error, at=0):
    def callback(*_):
        if model.num_timesteps >= at:
            raise error
        return True

    with contextlib.redirect_stderr(io.StringIO()) as printed:
        try:
            model.learn(1000, callback)
        except BaseException as caught:
            assert caught is error and caught.__context__ is None
    (line,) = printed.getvalue().splitlines()
    return line


A2C("MlpPolicy", plain()).learn(10)
assert not folder.exists()

old = A2C("MlpPolicy", VecNormalize(plain()))
line = fail(old, KeyboardInterrupt(), at=22)
assert "ended by Ctrl-C" in line
env = plain()
loading, _, learning = line.partition("To resume: ")[2].rpartition("; ")
model = None  # The advice sets it.
exec(loading)
assert model.num_timesteps == 22 and (env.obs_rms.mean == old.env.obs_rms.mean).all()
assert all(map(torch.equal, model.policy.parameters(), old.policy.parameters()))
exec(learning)
assert model.num_timesteps in range(1000, 1005)

for algorithm in (DQN, Early, Late, Late):
    assert f"{algorithm.__name__}.load(" in fail(algorithm("MlpPolicy", plain()), KeyError())
assert len(list(folder.iterdir())) == 6

old.save = lambda path: 1 / 0
assert "failed: ZeroDivisionError" in fail(old, KeyError())
assert len(list(folder.glob("*.*"))) == 6
assert torch.load(*folder.glob("*/old_policy.pt")).keys() == old.policy.state_dict().keys()

del old.save
# A rolling copy changes no number, and loads as a rescue does. SB3's optimizers get no files of their own.
trained = []
for every in (0, 1e-9):
    winsafe_mp.install(rescue=folder / "rolling", rescue_every=every)
    trained.append(DQN("MlpPolicy", plain(), buffer_size=50, learning_starts=4, seed=1).learn(12))
assert all(map(torch.equal, *(each.policy.parameters() for each in trained)))
(copy,) = (folder / "rolling").iterdir()
assert sorted(each.suffix for each in copy.glob("[Dh]*")) == [".pkl", ".txt", ".zip"]
assert not list(copy.glob("*.pt")) and DQN.load(*copy.glob("other_*_DQN_12_steps.zip")).num_timesteps == 12
env = plain()
exec((copy / "how_to_load.txt").read_text("utf-8").partition("To resume: ")[2].rpartition("; ")[0])
assert model.num_timesteps == model.replay_buffer.size() == 8
winsafe_mp.install(rescue_every=0)
exec(fail(trained[0], KeyError(), at=7).partition("To resume: ")[2].rpartition("; ")[0])
assert (model.num_timesteps, model.replay_buffer.size()) == (7, 18)
model = A2C("MlpPolicy", VecNormalize(plain())).learn(5)

with warnings.catch_warnings(record=True) as warned:
    winsafe_mp.install(rescue=os.path.join(__file__, "runs"))
assert "No model can be rescued" in str(warned[0].message)

winsafe_mp.install(rescue=folder / "closed")
end_as_windows_does()
model.learn(10**9, lambda *_: model.num_timesteps != 12 or not close_console())
