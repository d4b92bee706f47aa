"""A failed worker of SB3's, Gymnasium's and torch's own classes, under `winsafe-mp run`."""

from pathlib import Path

import pytest

from ..support import WINDOWS, needs

PROGRAMS = Path(__file__).with_name("programs")


slow_on_windows = [pytest.mark.slow] * WINDOWS  # There each worker imports torch.


@pytest.mark.parametrize(
    "library",
    [
        pytest.param("gymnasium", marks=needs("gymnasium")),
        pytest.param("sb3", marks=[needs("stable_baselines3"), *slow_on_windows]),
    ],
)
def test_the_env_is_named_and_the_others_are_closed(run, library):
    result = run.protected(PROGRAMS / f"failing_{library}.py")
    assert (result.returncode, result.stdout) == (0, "done\n"), result.stderr
    assert "env 1 did not close within 0.2 s" in result.stderr
    assert ("env 0 failed:" in result.stderr) == (library == "gymnasium")
    assert "Exception ignored" not in result.stderr


@needs("gymnasium")
def test_nothing_follows_the_cause_when_a_step_is_left_pending(run):
    source = """
        import os, gymnasium as gym
        def make():
            return gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda _: os._exit(3))
        if __name__ == "__main__":
            envs = gym.vector.AsyncVectorEnv([make], context="spawn")
            envs.reset(), envs.step([0])
    """
    assert run.protected(run.write("script.py", source)).stderr.endswith("when memory ran out.\n")


@needs("torch")
@pytest.mark.parametrize("busy", [pytest.param(0, marks=slow_on_windows), *[100] * (not WINDOWS)])
def test_a_data_loaders_error_ends_with_the_cause(run, busy):
    run.copy(PROGRAMS / "loader_crashes.py")
    err = run.protected("script.py", busy).stderr
    last = err[err.rindex("RuntimeError: DataLoader worker (pid") :]
    assert "(DataLoader worker 0, pid" in last
    assert "died with" in last
    assert err.count("in decode_frame") == WINDOWS, err  # Elsewhere torch takes the signal over.


@needs("torch")
@pytest.mark.slow
def test_a_data_loader_names_like_fork_and_takes_fork(run):
    run.copy(PROGRAMS / "loader_lacks_a_global.py")
    result = run.protected("script.py")
    assert (result.stdout, "--like-fork" in result.stderr.rstrip().splitlines()[-1]) == ("[14]\n", True)
