import pytest

from ..support import WINDOWS, needs, succeeded


@pytest.mark.parametrize(
    ("family", "seeds"),
    [
        pytest.param("gymnasium", range(2 if WINDOWS else 3), marks=needs("gymnasium")),
        pytest.param("sb3", range(2), marks=[needs("stable_baselines3"), *[pytest.mark.slow] * WINDOWS]),
    ],
)
def test_random_calls_with_signals_give_the_stock_results(run, family, seeds):
    pytest.importorskip("gymnasium", minversion="1.0")
    result = run("-m", "tests.vector.random_calls", family, *seeds)
    assert succeeded(result).split() == ["251"] * len(seeds)
