"""`fast_envs` gives our classes for the stock ones, and workers import no more of SB3 than they use."""

import pytest

from ..support import needs, succeeded

pytest.importorskip("gymnasium", minversion="1.0")

GYMNASIUM = """
import inspect
import gymnasium as gym
from gymnasium.vector import AsyncVectorEnv
from tests.vector.envs import Faulty
from tests.vector.stock import in_threads

class Mine(AsyncVectorEnv):
    pass

def show(envs):
    envs.reset(seed=0)
    print(type(envs).__module__, isinstance(envs, AsyncVectorEnv), len(envs.processes))
    envs.close()

if __name__ == "__main__":
    print(*list(inspect.signature(AsyncVectorEnv).parameters)[:2])
    show(gym.make_vec("CartPole-v1", 3, vectorization_mode="async"))
    with in_threads():
        show(Mine([Faulty] * 2))
        show(AsyncVectorEnv([Faulty] * 2, copy=False))
        AsyncVectorEnv.poke = lambda self: self.parent_pipes
        show(AsyncVectorEnv([Faulty] * 2))
"""


def test_gymnasiums_class_becomes_ours_unless_ours_would_differ(run):
    result = run.protected("--workers", 1, run.write("train.py", GYMNASIUM))
    lines = result.stdout.splitlines()
    assert lines[:2] == ["env_fns shared_memory", "winsafe_mp.gymnasium True 1"]
    assert lines[2:] == ["__main__ True 2", *["gymnasium.vector.async_vector_env True 2"] * 2]
    for line, why in zip(result.stderr.splitlines(), ["subclass", "copy=False", "poke()"], strict=True):
        assert "to the stock class" in line and "--workers" in line and why in line


def test_an_option_that_an_old_library_cannot_serve_is_named_on_stderr(run):
    run.write("stable_baselines3/common/base_class.py", "class BaseAlgorithm: pass")
    old = "class SubprocVecEnv:\n    def __init__(self, env_fns): print('stock')"
    run.write("stable_baselines3/common/vec_env/subproc_vec_env.py", old)
    for package in ("", "/common", "/common/vec_env"):
        run.write(f"stable_baselines3{package}/__init__.py", "__version__ = '1.8.0'")
    source = """
        import stable_baselines3.common.base_class
        from stable_baselines3.common.vec_env.subproc_vec_env import SubprocVecEnv
        SubprocVecEnv([]), SubprocVecEnv([])
    """
    result = run.protected("--workers", "auto", "--rescue", "saved", run.write("train.py", source))
    rescue, workers = result.stderr.splitlines()
    assert result.stdout == "stock\n" * 2
    assert "rescue is off" in rescue and "--workers" in workers


SB3 = """
import sys
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv
import winsafe_mp
from tests.vector.envs import Faulty

class Needy(Faulty):
    def use_the_rest(self):
        import stable_baselines3 as early
        from stable_baselines3.common.atari_wrappers import ClipRewardEnv
        from stable_baselines3.common.monitor import Monitor
        light = "torch" not in sys.modules
        from stable_baselines3.common.vec_env.vec_normalize import VecNormalize
        import stable_baselines3.common.env_util as util
        same = util.Monitor is Monitor is early.common.monitor.Monitor
        return light, same, early.common.vec_env.VecNormalize is VecNormalize, early.PPO.__name__

if __name__ == "__main__":
    winsafe_mp.install(fast_envs=True)
    envs = make_vec_env(Needy, vec_env_cls=SubprocVecEnv)
    envs.reset()
    print(type(envs).__module__, envs.step([0])[1], envs.env_method("facts")[0][1])
    print(*envs.env_method("use_the_rest")[0], envs.env_method("get_total_steps"))
    envs.close()
"""


@needs("stable_baselines3")
def test_make_vec_env_gets_our_class_and_torch_only_when_an_env_needs_it(run):
    assert succeeded(run.script(SB3)).splitlines() == [
        "winsafe_mp.sb3 [1.] ['stable_baselines3']",
        "True True True PPO [1]",
    ]
