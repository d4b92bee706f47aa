import multiprocessing as mp
import sys

import pandas
import torch
from absl import flags

from tests.state.programs.workers import in_worker

mp.set_start_method(sys.argv[1], force=True)
flags.DEFINE_float("rate", 1, "")
flags.FLAGS(["main.py", "--rate=2"])
pandas.set_option("display.precision", 1)
torch.backends.cudnn.deterministic = True


class Warming(torch.optim.SGD):
    pass


optimizer = Warming([torch.ones(1, requires_grad=True)])
optimizer.steps = 4


def show():
    print(flags.FLAGS.rate, pandas.get_option("display.precision"), optimizer.steps)
    print(torch.backends.cudnn.deterministic)


in_worker(show)
