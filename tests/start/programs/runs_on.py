"""The parent trains on after it submits an evaluation: runs_on.py METHOD. A real fork prints the same."""

import multiprocessing as mp
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

SCORES = np.zeros(3)


class Config:
    gamma = 1


class Counted:
    def __getstate__(self):
        vars(self)["pickled"] = vars(self).get("pickled", 0) + 1


def as_list(function):
    return [function()]


if __name__ == "__main__":
    context, weights, counted = mp.get_context(sys.argv[1]), np.zeros(3), Counted()
    SCORES += 5
    Config.gamma = 0.5

    def evaluate(*_):
        return counted and (float(weights[0]), float(SCORES[0]), Config.gamma)

    class Agent:
        def act(self, _):
            return evaluate()

    def later(submit):
        """Return the results of `submit`, which are asked for only after the weights have changed."""
        results = submit()
        weights[0] = 1
        print(list(set(results.get() if hasattr(results, "get") else results)), counted.pickled <= 1)

    for submit in (
        lambda: pool.map_async(evaluate, "abcd"),
        lambda: pool.imap(partial(evaluate, 0), "abcd"),
        lambda: pool.imap_unordered(Agent().act, "abcd"),
        lambda: pool.apply_async(as_list, [evaluate]),
    ):
        weights[0] = counted.pickled = 0
        with context.Pool(2) as pool:
            later(submit)
    weights[0] = counted.pickled = 0
    with ProcessPoolExecutor(2, context) as executor:
        later(lambda: executor.map(evaluate, "abcd"))
