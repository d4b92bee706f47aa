"""Envs that fail to order, and the scenes for any stock vector env. `make` builds one from factories."""

import functools
import multiprocessing
import os
import pathlib
import tempfile
import time
import traceback

import gymnasium as gym
import numpy as np

from winsafe_mp._patches import stock_envs

METHOD = "fork" if "fork" in multiprocessing.get_all_start_methods() else "spawn"


class Env(gym.Env):
    observation_space = gym.spaces.Box(0, 1, (1,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, note, fault, parent):
        self.note, self.fault, self.in_worker = note, fault, os.getpid() != parent
        if fault == "build" and self.in_worker:
            os._exit(9)

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        if self.fault == "raise":
            raise KeyError("no level")
        if self.fault in ("exit", "leave"):
            os._exit(9 if self.fault == "exit" else 0)
        if self.fault == "hang":
            time.sleep(1000)
        return np.zeros(1, np.float32), 0.0, False, False, {"more than a pipe holds": bytes(1 << 20)}

    def close(self):
        if self.in_worker:
            self.note.touch()


def build(make, *faults):
    global folder
    folder = pathlib.Path(tempfile.mkdtemp(dir="."))
    envs = make([functools.partial(Env, folder / str(i), f, os.getpid()) for i, f in enumerate(faults)])
    envs.reset()
    return envs


def error_of(action, *args):
    try:
        action(*args)
    except Exception as error:
        return "".join(traceback.format_exception_only(error))
    raise AssertionError("nothing was raised")


def closed(envs):
    envs.close()
    assert envs.closed and not multiprocessing.active_children()
    return sorted(int(each.name) for each in folder.iterdir())


def common(make):
    envs = build(make, None, "exit", None)
    assert "(env 1, pid" in error_of(envs.step, np.zeros(3, int))
    assert closed(envs) == [0, 2]

    envs = build(make, None, None)
    envs.processes[0].kill(), envs.processes[0].join()
    error_of(envs.step, np.zeros(2, int))
    assert closed(envs) == [1]

    envs = build(make, None, "leave")
    error_of(envs.step, np.zeros(2, int))
    envs.processes[1].join()
    assert closed(envs) == [0]

    envs = build(make, "exit", None)
    envs.step_async(np.zeros(2, int))
    assert "(env 0, pid" in error_of(envs.close)  # Nothing has told of that death yet.
    assert closed(envs) == [1]

    envs = build(make, "exit", "hang")
    error_of(envs.step, np.zeros(2, int))
    stock_envs._CLOSE_SECONDS = 0.2
    assert closed(envs) == []
    assert "(env 0, pid" in error_of(build, make, "build")
    print("done")
