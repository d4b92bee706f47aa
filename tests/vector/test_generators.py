"""Envs that share a worker draw from the global generators what they would draw alone."""

import ast
from pathlib import Path

import pytest

from ..support import needs, succeeded

pytestmark = needs("gymnasium")
PROGRAM = Path(__file__).with_name("programs") / "global_generators.py"


@pytest.mark.parametrize("more", [(), pytest.param(("torch",), marks=[needs("torch"), pytest.mark.slow])])
def test_with_a_seed_on_import_each_env_gets_the_stock_numbers(run, more):
    stock, *ours = map(succeeded, run.together((PROGRAM, each, 7, *more) for each in ("stock", 1, 2)))
    assert ours == [stock, stock]


def test_a_seed_that_differs_by_process_gives_each_env_other_numbers(run):
    for result in run.together((PROGRAM, each, "pid") for each in (1, 2)):
        last = [ast.literal_eval(line)[-1] for line in succeeded(result).splitlines()]
        assert len({number for numbers in last for number in numbers}) == 6 * 4


def test_a_factory_that_seeds_with_the_process_id_is_named(run):
    source = """
        import os, sys, gymnasium, numpy
        from winsafe_mp.gymnasium import AsyncVectorEnv
        def make(by_pid):
            numpy.random.seed(os.getpid() if by_pid else 1)
            return gymnasium.make("CartPole-v1")
        if __name__ == "__main__":
            for by_pid in (False, True):
                print(by_pid, file=sys.stderr)
                AsyncVectorEnv([lambda: make(by_pid)] * 2, workers=1).close()
    """
    first, second, warning = run.script(source).stderr.splitlines()
    assert (first, second) == ("False", "True") and "os.getpid()" in warning
