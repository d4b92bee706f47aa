"""Envs for the vector tests. Workers import this, so it imports nothing heavy."""

import _thread
import copy
import multiprocessing
import os
import sys
import threading
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from ..programs.faults import fail

BOX = spaces.Box(-1, 1, (3,), np.float32)
SPACES = {
    "box": BOX,
    "frame": spaces.Box(0, 255, (100, 100, 3), np.uint8),
    "discrete": spaces.Discrete(5, start=-2),
    "binary": spaces.MultiBinary([2, 2]),
    "multi": spaces.MultiDiscrete([3, 4]),
    "dict": spaces.Dict({"a": BOX, "b": spaces.Discrete(3)}),
    "tuple": spaces.Tuple([BOX, spaces.MultiBinary(2)]),
    "nested": spaces.Dict({"in": spaces.Tuple([spaces.Dict({"x": BOX}), spaces.Discrete(2)])}),
    "text": spaces.Text(5, min_length=5, charset="abcdef"),  # The default order can vary by process.
    "graph": spaces.Graph(BOX, None),
}
REWARDS = [float, np.float32, int, np.float64, lambda value: np.array(value, np.float32)]


class Sampler(gym.Env):
    """Returns samples of its space, and echoes its action. Its seed decides everything."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    render_mode = "rgb_array"

    def __init__(self, observations="box", actions="discrete", odd=False):
        self.observation_space, self.action_space = (
            copy.deepcopy(SPACES[each]) for each in (observations, actions)
        )
        self.odd, self.steps, self.knob = odd, 0, 0

    def observe(self):
        sample = self.observation_space.sample()
        if self.odd and self.steps % 13 < 9:  # The dtype is not the space's, most of the time.
            return sample.astype(np.float64) / 3
        return sample

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        draw = self.np_random.integers(4)
        return self.observe(), {"options": options} if options else {"draw": draw} if draw < 2 else {}

    def step(self, action):
        self.steps += 1
        draw = self.np_random.random(4)
        kind = REWARDS[int(draw[0] * len(REWARDS)) if self.odd and self.steps % 2 else self.steps // 4 % 3]
        info = {"action": action, "kind": type(action).__name__} if draw[1] < 0.3 else {}
        flag = np.bool_ if self.steps % 3 else bool
        return self.observe(), kind(draw[0] * 10), flag(draw[2] < 0.1), flag(draw[3] < 0.1), info

    def render(self):
        return np.full((300, 300, 3), self.knob, np.uint8)  # Larger than a mailbox.

    def add(self, first, second=0):
        return self.knob + first + second


class Talkative(Sampler):
    """Gives an info of the kind named by `form` on nearly every step."""

    FORMS = ("plain", "numpy", "arrays", "flag", "wavering", "huge", "nested")
    form = "plain"

    def reset(self, *, seed=None, options=None):
        if options:
            options["level"].append(2)  # Each env must have a copy of its own.
        observation, info = super().reset(seed=seed, options=options)
        return observation, {"y": 1, "x": 0.5} if info.get("draw") else info

    def step(self, action):
        *result, _ = super().step(action)
        x, n = self.np_random.random(), self.steps
        infos = {
            None: {},
            "plain": {"x": x, "y": n, "on": x < 0.5},
            "numpy": {"x": np.float32(x), "y": np.uint8(n % 256), "z": np.float64(x)},
            "arrays": {"mask": self.np_random.random((2, 3)) < 0.5, "y": n},
            "flag": {"success": np.bool_(x < 0.5)},
            "wavering": {"x": x if x < 0.9 else 7, "y": n} if n % 7 else {"y": n, "x": x},
            "huge": {"big": n} if x < 0.9 else {"text": [2**70]},
            "nested": {"x": x, "more": {"y": n}},
        }
        return *result, infos[self.form]


class Stubborn(Exception):
    def __init__(self, what, why):
        super().__init__(f"{what} because {why}")


class Faulty(gym.Env):
    """Counts its steps. It fails when `fault` is set, and writes down its `close()`."""

    observation_space, action_space = spaces.Box(0, 1000, (1,), np.float32), spaces.Discrete(2)

    def __init__(self, folder=None, index=0, fault=None, stage="step"):
        self.folder, self.index, self.fault, self.stage, self.count = folder, index, fault, stage, 0
        self.local_lambda, self.lock = lambda: index, threading.Lock()
        self.arrive("build")

    def arrive(self, stage):
        if stage != self.stage or self.fault in (None, "info"):
            return
        if self.fault == "hang":
            threading.Event().wait()
        if self.fault == "sleep":
            time.sleep(1000)
        if self.fault == "interrupt":
            raise KeyboardInterrupt
        if self.fault == "stubborn":
            raise Stubborn("it failed", "it must")
        fail(self.fault)

    def reset(self, *, seed=None, options=None):
        self.arrive("reset")
        self.count = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.arrive("step")
        self.count += 1
        return (
            np.full(1, self.count, np.float32),
            1.0,
            False,
            False,
            {"held": self.lock} if self.fault == "info" else {},
        )

    def close(self):
        if self.folder:
            Path(self.folder, f"closed-{self.index}-{os.urandom(4).hex()}").touch()
        self.arrive("close")

    def facts(self):
        import winsafe_mp

        heavy = sorted({"torch", "stable_baselines3"} & set(sys.modules))
        return os.getpid(), heavy, os.environ.get("OPENBLAS_NUM_THREADS"), winsafe_mp.worker_path("a.jpg")

    def start_child(self):
        child = multiprocessing.get_context("spawn").Process(target=threading.Event.wait, args=(Forever(),))
        child.start()
        return child.pid


class Gated(Faulty):
    """In each step it says that it has arrived, and waits to be let through."""

    def __init__(self, folder, arrived, gate):
        super().__init__(folder, 1)
        self.arrived, self.gate = arrived, gate

    def step(self, action):
        self.arrived.release()
        self.gate.acquire()
        return super().step(action)


class Watched(Faulty):
    """A watchdog ends each of its steps. With action 0, the env catches that."""

    def step(self, action):
        try:
            threading.Thread(target=_thread.interrupt_main).start()
            while True:
                time.sleep(0.01)
        except KeyboardInterrupt:
            if action:
                raise
        return super().step(action)[0], -1.0, False, False, {}


class Forever:
    def __reduce__(self):
        return threading.Event, ()


def closed(folder):
    return sorted(int(each.name.split("-")[1]) for each in Path(folder).glob("closed-*"))


def assert_same(ours, theirs, where="result"):
    """Equal bit for bit, with the same types throughout."""
    assert type(ours) is type(theirs), where
    if isinstance(ours, dict):
        assert list(ours) == list(theirs), where
        for key in ours:
            assert_same(ours[key], theirs[key], f"{where}[{key!r}]")
    elif isinstance(ours, np.ndarray) and ours.dtype != object:
        assert (ours.dtype, ours.shape, ours.tobytes()) == (theirs.dtype, theirs.shape, theirs.tobytes()), (
            where
        )
    elif isinstance(ours, (list, tuple, np.ndarray)):
        for index, pair in enumerate(zip(ours, theirs, strict=True)):
            assert_same(*pair, f"{where}[{index}]")
    else:
        assert ours == theirs, where
