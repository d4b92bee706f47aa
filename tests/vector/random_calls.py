"""Make the same random calls on a stock vector env and on ours, with signals, and compare every result.

python -m tests.vector.random_calls gymnasium|sb3 SEED...
"""

import os
import random
import signal
import sys
from contextlib import closing
from functools import partial

import numpy as np

from .envs import Talkative, assert_same
from .stock import in_threads

ENVS, CALLS = 4, 250
POSIX = sys.platform != "win32"
SIGNALS = [signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP, signal.SIGTERM, signal.SIGINT] if POSIX else []


def send_signal(envs, dice):
    """To the program and every worker, as a job scheduler does. The stock workers here are threads."""
    if POSIX:
        number = dice.choice(SIGNALS)
        for pid in {os.getpid(), *(getattr(each, "pid", os.getpid()) for each in envs.processes)}:
            os.kill(pid, number)


def play(envs, seed, family):
    dice, results, sb3 = random.Random(seed), [], family == "sb3"
    call = envs.env_method if sb3 else envs.call

    def reset():
        number = dice.choice([None, dice.randrange(100)]) if results else 0
        if sb3:
            number is None or envs.seed(number)
            return envs.reset(), list(envs.reset_infos)
        options = dice.choice([None, {"level": [1]}])
        return envs.reset(seed=number, options=options)

    def step():
        actions = [dice.randrange(-2, 3) for _ in range(ENVS)]
        envs.step_async(dice.choice([np.array] * 6 + [list, partial(np.array, dtype=np.int32)])(actions))
        if dice.random() < 0.2:
            send_signal(envs, dice)
        return envs.step_wait(), sb3 and list(envs.reset_infos)

    def set_attr():
        return envs.set_attr("knob", dice.choice([1, 2.5, np.arange(dice.choice([3, 40_000]))]))

    def change_info():
        form = dice.choice(Talkative.FORMS)
        if sb3:
            return envs.set_attr("form", form, dice.choice([None, None, None, [1]]))
        return envs.set_attr("form", [dice.choice([form] * 9 + [None]) for _ in range(ENVS)])

    others = [reset, set_attr, change_info, change_info, partial(send_signal, envs, dice)]
    others += [lambda: call("add", dice.random()), lambda: envs.get_attr("steps")]
    with closing(envs):
        results.append(reset())
        results += [dice.choice(others)() if dice.random() < 0.2 else step() for _ in range(CALLS)]
    return results


def main(family, *seeds):
    if family == "sb3":
        from stable_baselines3.common.vec_env import SubprocVecEnv as Stock

        from winsafe_mp.sb3 import SubprocVecEnv as Ours
    else:
        from gymnasium.vector import AsyncVectorEnv as Stock

        from winsafe_mp.gymnasium import AsyncVectorEnv as Ours
    for number in SIGNALS:
        signal.signal(number, lambda *_: None)
    for seed in map(int, seeds):
        factories = [partial(Talkative, ["box", "dict", "frame"][seed % 3])] * ENVS
        with in_threads():
            stock = Stock(factories)
        expected = play(stock, seed, family)
        assert_same(
            play(Ours(factories, workers=1 + seed % 2), seed, family), expected, f"seed {seed}: result"
        )
        print(len(expected))


if __name__ == "__main__":
    main(*sys.argv[1:])
