import functools
import multiprocessing as mp
import sys

import config
from config import args

from tests.state.programs.workers import in_worker

mp.set_start_method(sys.argv[1], force=True)
config.args.lr = 2
config.load()
config.first_seen("key")


class Maze(config.Env):
    pass


setattr(config.Env, "bonus", 5)  # noqa: B010
stock = config.reward
config.reward = functools.wraps(stock)(lambda: 10 * stock())
stock.__defaults__ = (7,)


def show():
    print(args is config.args, args.lr, config.loaded, list(config.registry), Maze.bonus)
    print(config.reward(), config.first_seen("key"))


in_worker(show)
