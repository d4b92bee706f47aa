import multiprocessing as mp
import sys

import torch
from torch.utils.tensorboard import SummaryWriter

from tests.state.programs.workers import in_worker

mp.set_start_method(sys.argv[1], force=True)
torch.set_default_dtype(torch.float64)


class Agent:
    def __init__(self):
        self.writer, self.weight = SummaryWriter("board"), torch.ones(1, requires_grad=True)
        (3 * self.weight).sum().backward()

    def work(self):
        print(self.weight.grad, torch.ones(1).dtype)
        try:
            self.writer.add_scalar("reward", 1)
        except Exception as error:
            print(error)


in_worker(Agent().work)
