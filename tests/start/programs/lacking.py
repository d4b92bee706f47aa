"""Messages name what is defined under the guard: lacking.py METHOD. A real fork prints the same."""

import multiprocessing as mp
import pickle
import random
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np

context = mp.get_context(sys.argv[1])
GAMMA, RANK, steps = 1, None, context.RawValue("i")


class Counted(list):
    pickled = 0

    def __reduce__(self):
        Counted.pickled += 1
        return list, (list(self),)


def set_up():
    global RANK
    RANK = "the initializer's"
    random.seed(1)
    np.random.seed(1)


def serve(orders):
    orders.get()()


if __name__ == "__main__":
    GAMMA, RANK, table, unused = 0.5, "the parent's", Counted(range(1000)), Counted()
    done, results, (near, far) = context.Value("i"), context.Queue(), context.Pipe()
    weights = {"layer": [0]}
    layer = weights["layer"]
    np.random.seed(2)

    class Move:
        step = 2

    def play(index):
        with done.get_lock():
            done.value += table[index]
            steps.value += 1

    def never_sent():
        return unused

    def train():
        weights["layer"][0] += 1
        return GAMMA, RANK, random.random(), np.random.rand()

    def evaluate(data):
        return layer, pickle.loads(data).step

    def report():
        results.put(f"gamma {GAMMA}")
        far.send("sent")

    with context.Pool(1, set_up) as pool:
        pool.map(play, range(50), chunksize=1)
        print(done.value, steps.value, Counted.pickled <= 1)
        print(pool.apply(train), pool.apply(evaluate, [pickle.dumps(Move())]))
        print(pool.apply(lambda: results.put("from a lambda")), results.get())
        pool.close()
        pool.join()  # A worker that is terminated may keep the queue's lock.

    with ProcessPoolExecutor(1, context) as executor:
        print(type(executor.submit(Move).result()) is Move)

    orders = context.Queue()
    worker = context.Process(target=serve, args=(orders,))
    worker.start()
    GAMMA = "changed after the start"
    orders.put(report)
    print(results.get(), near.recv())
    worker.join()
