"""A global changes, and a function is defined, after the pool has started."""

import multiprocessing as mp
import sys


def finds(name):
    return hasattr(sys.modules["__main__"], name)


if __name__ == "__main__":
    table = [[1]]

    def first():
        return table

    with mp.get_context("spawn").Pool(1) as pool:
        table.append([2])

        def late():
            pass

        print(pool.apply(finds, ["first"]), pool.apply(first))
        pool.apply(late)
