"""`fast_envs` gives our classes for the stock ones, and workers import no more of SB3 than they use."""

from pathlib import Path

import pytest

from ..support import needs, succeeded

PROGRAMS = Path(__file__).with_name("programs")

pytest.importorskip("gymnasium", minversion="1.0")


def test_gymnasiums_class_becomes_ours_unless_ours_would_differ(run):
    result = run.protected("--workers", 1, PROGRAMS / "fast_gymnasium.py")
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


@needs("stable_baselines3")
def test_make_vec_env_gets_our_class_and_torch_only_when_an_env_needs_it(run):
    assert succeeded(run(PROGRAMS / "fast_sb3.py")).splitlines() == [
        "winsafe_mp.sb3 [1.] ['stable_baselines3']",
        "True True True PPO [1]",
    ]
