# ruff: noqa: F403, F405
import multiprocessing as mp
import sys

from things import *

from tests.state.programs.workers import in_worker

mp.set_start_method(sys.argv[1], force=True)


class Maze(Plugin, name="maze"):
    pass


a, b, tally, window, loader = Node("a"), Node("b"), Tally("aa"), Window(2), Loader()
a.neighbours.add(b), b.neighbours.add(a), window.extend("ab"), mode.set("test")
tagged, table = np.zeros(1).view(Tagged), np.zeros(2, [("x", int), ("y", int)])
tally.unit, tagged.tag, loader.cache["seen"], Level.EASY.value["lives"] = "m", "t", 1, 1
x = table["x"]


def show():
    window.append("c"), jobs.put(1), sizes.update(new=1), x.fill(5)
    print(Plugin.names, a in b.neighbours, tally["a"], tally.unit, list(window), tagged.tag)
    print(loader.cache, Level.EASY.value, mode.get(), jobs.get(), list(keys), proxy, table["x"])


in_worker(show)
