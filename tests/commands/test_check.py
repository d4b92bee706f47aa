"""`winsafe-mp check` on a beginner's script, which has no main guard."""

from pathlib import Path

import pytest

from ..support import WINDOWS, needs

PROGRAMS = Path(__file__).with_name("programs")

pytestmark = needs("gymnasium")

TRAIN = PROGRAMS / "beginner.py"
REGISTER = 'gym.register("Maze-v0", entry_point="__main__:Maze")'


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
    run.copy(TRAIN, "train.py")
    run.write("ids.py", TRAIN.read_text() + REGISTER)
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
    run.copy(PROGRAMS / "late_id.py", "train.py")
    result = run("-m", "winsafe_mp", "check", "train.py:make_env", env={"LIKE_FORK": str(like_fork)})
    assert (result.returncode, "like_fork" in result.stdout.splitlines()[-1]) == (
        1 - like_fork,
        not like_fork,
    )
