"""The peers' own vector envs, unmodified, under `winsafe-mp run`."""

from pathlib import Path

import pytest

from ..support import needs

PROGRAMS = Path(__file__).with_name("programs")


@pytest.mark.parametrize(
    "library",
    [
        pytest.param("gymnasium", marks=needs("gymnasium")),
        pytest.param("sb3", marks=[needs("stable_baselines3"), pytest.mark.slow]),
    ],
)
def test_a_dead_worker_is_named(run, library):
    result = run.protected(PROGRAMS / "peer_worker_dies.py", library)
    assert result.stdout == "captured\n"
    assert result.stderr.count("died with exit code 9") == 1, result.stderr
    assert "Exception ignored" not in result.stderr
