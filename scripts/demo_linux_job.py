"""A script as people write it on Linux: it asks for fork, has no main guard, and sends a closure."""

import multiprocessing

import numpy as np

ARMS = np.array([0.2, 0.8, 0.5])
payouts = multiprocessing.get_context("fork").Queue()


def player(arm):
    return lambda: payouts.put((np.random.default_rng(arm).binomial(100, ARMS[arm]), arm))


workers = [multiprocessing.get_context("fork").Process(target=player(arm)) for arm in range(len(ARMS))]
for worker in workers:
    worker.start()
print(f"finished training: the best arm is {max(payouts.get() for _ in workers)[1]}")
for worker in workers:
    worker.join()
