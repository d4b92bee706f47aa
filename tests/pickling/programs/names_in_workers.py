"""Print the path in each error of workers that start like a fork and use what could not be sent."""

import collections
import functools
import multiprocessing as mp
import pickle
import queue

import numpy as np

Pair = collections.namedtuple("Pair", "left right")


def steps():
    yield


class Agent:
    def __init__(self):
        self.steps = steps()

    def work(self):
        show(lambda: next(self.steps))


class Worker(mp.Process):
    def run(self):
        self.agent.work()


class Stack(list):
    shared = [steps()]  # noqa: RUF012


def show(*uses):
    for use in uses:
        try:
            use()
        except pickle.PicklingError as error:
            print(str(error).splitlines()[1].strip(), flush=True)


def act(*, source=steps()):  # noqa: B008
    next(source)


def use_all(given, large):
    show(
        lambda: next(grid["cells"][0, 1].steps),
        lambda: next(*frozen),
        lambda: next(*keyed),
        lambda: next(pair.right),
        lambda: next(stack[0]),
        lambda: next(Stack.shared.pop()),
        act,
        lambda: next(loaders[0]("maze")),
        lambda: next(jobs.pop().steps),
        lambda: next(many.pop()),
        lambda: next(many[70]),
        lambda: next(trainer["parts"][0][0][0].steps),
        lambda: next(wrapped.queue[0].steps),
        lambda: next(library.queue[0]),
        lambda: next(given.steps),
        lambda: next(large.steps),
        lambda: holder["process"].pid,
    )


def first(agent, config):
    show(lambda: next(agent.steps), lambda: next(config["steps"]))


def finish(process):
    process.start()
    process.join()
    return process


if __name__ == "__main__":
    mp.set_start_method("spawn")
    worker = Worker()
    worker.agent = Agent()
    holder = {"process": finish(worker)}
    del worker
    grid = {"cells": np.array([[None, Agent()]])}
    frozen, keyed, pair, stack = frozenset([steps()]), {steps(): 1}, Pair(0, steps()), Stack([steps()])
    jobs, many, wrapped, library = [Agent()], [steps() for _ in range(99)], queue.Queue(), queue.Queue()
    loaders = [functools.cache(lambda name: steps())]
    wrapped.put(Agent()), library.put(steps()), loaders[0]("maze")
    trainer = {"replay": [[each] for each in range(210_000)], "parts": [[[Agent()]]]}
    big = Agent()
    big.table = bytes(2_000_000)
    finish(mp.Process(target=use_all, args=(Agent(), big)))
    with mp.Pool(1, first, (Agent(), {"steps": steps()})) as pool:
        pool.apply(int)
