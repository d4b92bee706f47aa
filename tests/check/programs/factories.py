"""Light envs for `check_factory`, with a fault to order."""

import threading

from tests.programs.faults import fail


class Space:
    def sample(self):
        return 0


class Toy:
    action_space = Space()

    def __init__(self, stage=None, fault=None, old_api=False):
        self.stage, self.fault, self.old_api = stage, fault, old_api
        self.arrive("build")

    def arrive(self, stage):
        if stage == self.stage:
            threading.Event().wait() if self.fault == "hang" else fail(self.fault)

    def reset(self):
        self.arrive("reset")
        return 0 if self.old_api else (0, {})

    def step(self, action):
        self.arrive("step")
        info = {"debug": [threading.Lock()]} if self.stage == "send" else {}
        return (0, 0.0, False, info) if self.old_api else (0, 0.0, False, False, info)

    def close(self):
        self.arrive("close")
