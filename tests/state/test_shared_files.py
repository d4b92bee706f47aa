"""Files that a worker which starts like a fork shares with its parent."""

import pytest

from .test_state import like_a_fork

TEAM = """
import logging
together = mp.Barrier(4)
{}
def work(rank):
    together.wait()
    for step in range(500): write(f"{{rank}} {{step}}")
team = [mp.Process(target=work, args=(rank,)) for rank in range(3)]
[each.start() for each in team]; work(3); [each.join() for each in team]
print(len(set(open("log"))))
"""


@pytest.mark.parametrize(
    "writer",
    [
        "logging.basicConfig(filename='log'); write = logging.error",
        "logging.root.addHandler(logging.FileHandler('log', delay=True)); write = logging.error",
        "file = open('log', 'a+', 1); write = lambda line: file.write(line + '\\n')",
        "def write(line):\n    with open('log', 'a') as file: print(line, file=file)",
    ],
)
def test_appends_of_the_parent_and_its_workers_lose_nothing(run, writer):
    like_a_fork(run, {"main.py": TEAM.format(writer)}, ["2000"])


def test_a_worker_that_never_logs_does_not_block_the_rotation(run):
    main = """
import glob, logging.handlers
logging.root.addHandler(logging.handlers.RotatingFileHandler("log", maxBytes=10, backupCount=2))
ready, done = mp.Event(), mp.Event()
worker = mp.Process(target=lambda: ready.set() or done.wait()); worker.start(); ready.wait()
for step in range(6): logging.error(f"step {step}")
done.set(); worker.join()
print([open(each).read().strip() for each in sorted(glob.glob("log*"))])
"""
    like_a_fork(run, {"main.py": main}, ["['step 5', 'step 4', 'step 3']"])


def test_a_manager_that_holds_another_ones_proxy_does_not_hang_the_exit(run):
    main = """
from multiprocessing.managers import BaseManager
stats = mp.Manager().dict()
class Counter:
    def add(self): stats["added"] = 1
class Mine(BaseManager): pass
Mine.register("Counter", Counter)
manager = Mine(); manager.start()
counter, episodes = manager.Counter(), mp.Manager().list()
in_worker(lambda: counter.add() or episodes.append(2))
print(dict(stats), list(episodes))
"""
    like_a_fork(run, {"main.py": main}, ["{'added': 1} [2]"])
