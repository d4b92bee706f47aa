"""`winsafe-mp check` on a beginner's script, which has no main guard."""

import pytest

from ..support import WINDOWS, needs

pytestmark = needs("gymnasium")

TRAIN = """
    import argparse, pathlib, threading
    import gymnasium as gym, numpy as np
    parser = argparse.ArgumentParser()
    parser.add_argument("--size", type=int, required=True)
    args = parser.parse_args()
    LOCK = threading.Lock()
    class Maze(gym.Env):
        def __init__(self, dtype="float32"):
            self.observation_space, self.dtype = gym.spaces.Box(0, 1, (args.size,), np.float32), dtype
            self.action_space = gym.spaces.Discrete(2)
        def reset(self, *, seed=None, options=None): return np.zeros(3, self.dtype), {}
        def step(self, action): return np.zeros(3, self.dtype), 0.0, False, False, {}
    def make_env(name, rank):
        with LOCK:
            return lambda: gym.make(name)
    def locked(): return [lambda: LOCK for _ in range(16)]
    def deep(n=40): return deeper(n - 1) if n else 1 / 0
    def deeper(n): return deep(n)
    def main(): pathlib.Path("trained").touch()
    main()
    envs = gym.vector.AsyncVectorEnv([make_env("CartPole-v1", rank) for rank in range(2)])
"""
REGISTER = """
    gym.register("Maze-v0", entry_point="__main__:Maze")
"""


CASES = [
    (['train.py:make_env("CartPole-v1", rank=0)'], 0, "no main guard", "winsafe_mp.install()"),
    (
        ["train.py:Maze('float64')", "--", "--size", "3"],
        0,
        "Warning: observation is float64",
        "install()",
    ),
    (["train.py:Maze", "--", "--size=4"], 1, "has the shape (3,)", "`observation_space`"),
    (["train.py:Maze"], 1, "required: --size", "after `--`"),
    (["train.py:make_env"], 1, "without arguments", "train.py:make_env('CartPole-v1', 0)"),
    (["train.py:make_env(CartPole-v1, 0)"], 1, "not plain strings", "outer quotes"),
    (["train.py:locked"], 1, "locked()[0].<global 'LOCK'>", "Create the lock in the worker"),
    (["train:deep"], 1, "ZeroDivisionError", "See the traceback"),
    (["train.py:main"], 1, "starts the training", "such as make_env"),
    (["ids.py:Maze-v0", "--", "--size", "3"], 0, "Maze-v0 works", "install()"),
    (["CartPol-v1"], 1, "Did you mean", "Check its spelling"),
]
SLOW_ON_WINDOWS = [pytest.mark.slow] * WINDOWS  # Each case imports Gymnasium two or three times.


@pytest.mark.parametrize(
    ("arguments", "code", "words", "last"),
    [pytest.param(*case, id=case[0][0], marks=SLOW_ON_WINDOWS * (case is not CASES[0])) for case in CASES],
)
def test_the_verdict_is_short_ends_with_the_fix_and_nothing_trains(run, arguments, code, words, last):
    run.write("train.py", TRAIN)
    run.write("ids.py", TRAIN + REGISTER)
    result = run("-m", "winsafe_mp", "check", *arguments)
    lines = (result.stderr + result.stdout).splitlines()
    assert (result.returncode, words in "\n".join(lines)) == (code, True), lines
    assert lines[-1].strip().startswith("Fix: ")
    assert last in lines[-1]
    assert len(lines) <= 25
    assert not (run.folder / "trained").exists()


def test_a_guarded_script_in_another_encoding_gets_its_own_arguments(run):
    source = """# coding: latin-1
import sys, gymnasium as gym
def make_env():  # Café
    assert sys.argv[1:] == ["--json", name]
    return gym.make(name)
factories = [make_env] * 6
if __name__ == "__main__":
    name = sys.argv[2]
    open("trained", "w")
"""
    (run.folder / "ppo-train.py").write_bytes(source.replace("\n", "\r\n").encode("latin-1"))
    result = run("-m", "winsafe_mp", "check", "ppo-train.py:factories", "--", "--json", "CartPole-v1")
    assert result.stdout.startswith("All 6 factories work"), result.stdout
    assert "install" not in result.stdout
    assert not (run.folder / "trained").exists()


@pytest.mark.parametrize("like_fork", [pytest.param(each, marks=SLOW_ON_WINDOWS) for each in (False, True)])
def test_an_id_registered_under_the_guard_needs_like_fork(run, like_fork):
    source = f"""
        import gymnasium as gym, winsafe_mp
        winsafe_mp.install(like_fork={like_fork})
        def make_env(): return gym.make("Late-v0")
        if __name__ == "__main__":
            gym.register("Late-v0", "gymnasium.envs.classic_control:CartPoleEnv")
    """
    run.write("train.py", source)
    result = run("-m", "winsafe_mp", "check", "train.py:make_env")
    assert (result.returncode, "like_fork" in result.stdout.splitlines()[-1]) == (
        1 - like_fork,
        not like_fork,
    )
