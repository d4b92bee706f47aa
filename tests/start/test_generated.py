"""Generated programs give the same output and files under a real fork and under ours."""

import pytest

from ..support import METHODS
from .generate import compare


@pytest.mark.skipif("fork" not in METHODS, reason="a real fork is the oracle")
@pytest.mark.parametrize(
    "seed", [pytest.param(each, marks=[pytest.mark.slow] * (each >= 16)) for each in range(48)]
)
def test_a_generated_program_does_what_it_does_under_a_real_fork(seed):
    fork, ours, _ = compare(seed)
    assert (fork[0], fork[2]) == (0, "")
    assert ours == fork
