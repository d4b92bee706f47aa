"""A plain trainer with three optimizers. Each update adds 1 to every weight.

The argument is the statement to run. An `event` is one to run within update 4, after its first step.
"""

# ruff: noqa: F401
import copy
import multiprocessing
import os
import pickle
import random
import signal
import sys
import threading
import time
import weakref
from pathlib import Path

import numpy as np
import torch

import winsafe_mp
from tests.long_runs.programs.endings import close_console, end_as_windows_does, send_signal


def zero():
    net = torch.nn.Sequential(torch.nn.Linear(1, 1, bias=False))
    torch.nn.init.zeros_(net[0].weight)
    return net


class Agent:
    def __init__(self):
        self.critic, self.actor = zero(), torch.nn.DataParallel(zero())
        self.log_alpha = torch.zeros(1, requires_grad=True)
        self.weights = [*self.critic.parameters(), *self.actor.parameters(), self.log_alpha]
        self.optimizers = [torch.optim.SGD([each], lr=np.float64(1)) for each in self.weights]


def train(event="pass", updates=6):
    agent = Agent()
    for update in range(1, updates + 1):
        for weight, optimizer in zip(agent.weights, agent.optimizers, strict=True):
            weight.grad = -torch.ones_like(weight)
            optimizer.step()
            if update == 4 and optimizer is agent.optimizers[0]:
                exec(event, globals(), {"agent": agent})
    return weakref.ref(agent.critic), weakref.ref(agent.optimizers[0])


def loaded(line):
    """Run the code of a rescue's line, and return the weights."""
    agent = Agent()
    exec(line.partition("To resume: ")[2])
    return [each.item() for each in agent.weights]


def in_workers(count, event):
    workers = [multiprocessing.get_context("fork").Process(target=train, args=(event,)) for _ in range(count)]
    for each in workers:
        each.start()
    for each in workers:
        each.join()


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def ctrl_c():
    raise KeyboardInterrupt


def generators():
    return random.getstate(), pickle.dumps(np.random.get_state()), torch.get_rng_state().tolist()


if __name__ == "__main__":
    exec(sys.argv[1])
