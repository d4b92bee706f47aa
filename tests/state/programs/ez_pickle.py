import multiprocessing as mp
import sys

from gymnasium.utils import EzPickle

from tests.state.programs.workers import in_worker

mp.set_start_method(sys.argv[1], force=True)


class Env(EzPickle):
    def __init__(self, level):
        EzPickle.__init__(self, level)
        self.level = level


env = Env(1)
env.level = 9
in_worker(lambda: print(env.level))
