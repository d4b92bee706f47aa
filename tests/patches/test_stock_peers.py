"""The peers' own vector envs, unmodified, under `winsafe-mp run`."""

import pytest

from ..support import needs

SCRIPT = """
import multiprocessing
from tests.vector.envs import Faulty

if __name__ == "__main__":
    {setup}
    queue = multiprocessing.get_context("spawn").Queue()
    envs = Vector([lambda: (queue.put("captured"), Faulty(fault="os._exit"))[1]], {method}="spawn")
    print(queue.get(timeout=100))
    envs.reset()
    envs.step([0])
"""


@pytest.mark.parametrize(
    ("setup", "method"),
    [
        pytest.param(
            "from gymnasium.vector import AsyncVectorEnv as Vector",
            "context",
            marks=needs("gymnasium"),
            id="gymnasium",
        ),
        pytest.param(
            "from stable_baselines3.common.vec_env import SubprocVecEnv as Vector",
            "start_method",
            marks=[needs("stable_baselines3"), pytest.mark.slow],
            id="sb3",
        ),
    ],
)
def test_a_dead_worker_is_named(run, setup, method):
    run.write("train.py", SCRIPT.format(setup=setup, method=method))
    result = run.protected("train.py")
    assert result.stdout == "captured\n"
    assert result.stderr.count("died with exit code 9") == 1, result.stderr
    assert "Exception ignored" not in result.stderr
