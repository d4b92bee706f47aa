import multiprocessing as mp
import sys

import numpy as np

from tests.state.programs.workers import in_worker

mp.set_start_method(sys.argv[1], force=True)


class Proxy:
    def __init__(self, inner):
        self.inner = inner

    def __getattr__(self, name):
        return getattr(self.inner, name)


def work(proxy, view):
    view[0] = proxy.real


if __name__ == "__main__":
    view = np.frombuffer(mp.RawArray("d", 2))[1:]
    in_worker(work, Proxy(4), view)
    print(view)
