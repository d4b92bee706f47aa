"""The benchmark's parts on vector envs. Each takes the command line's options."""

import json
import operator
import re
import subprocess
import sys
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path

from benchmark_timing import take_turns

AUTO = {"workers": "auto"}
CONTENDERS = {
    "SB3 DummyVecEnv": ("stable_baselines3.common.vec_env", "DummyVecEnv", {}),
    "Gymnasium SyncVectorEnv": ("gymnasium.vector", "SyncVectorEnv", {}),
    "SB3 SubprocVecEnv": ("stable_baselines3.common.vec_env", "SubprocVecEnv", {}),
    "Gymnasium AsyncVectorEnv": ("gymnasium.vector", "AsyncVectorEnv", {}),
    "ours, SB3": ("winsafe_mp.sb3", "SubprocVecEnv", {}),
    "ours, Gymnasium": ("winsafe_mp.gymnasium", "AsyncVectorEnv", {}),
    "ours, SB3, auto": ("winsafe_mp.sb3", "SubprocVecEnv", AUTO),
    "ours, Gymnasium, auto": ("winsafe_mp.gymnasium", "AsyncVectorEnv", AUTO),
}


def contender(name):
    module, kind, options = CONTENDERS[name]
    return partial(getattr(import_module(module), kind), **options)


def chosen(names, pattern, family=""):
    return [name for name in names if re.search(pattern, name) and re.search(family, name)]


@contextmanager
def opened(makers):
    with ExitStack() as stack:
        yield {name: stack.enter_context(closing(make())) for name, make in makers.items()}


def stepper(envs, also=None):
    import numpy as np

    actions, last = np.random.default_rng(0).integers(2, size=(997, envs.num_envs)), [0, None]
    envs.reset()

    def step():
        # The last result is kept while the next is made, as in a training loop.
        last[:] = last[0] + 1, envs.step(actions[last[0] % 997])
        if also:
            also(envs)

    return step


def race(running, options, also=None):
    """Return env steps per second."""
    steppers = {name: stepper(envs, also) for name, envs in running.items()}
    rates = take_turns(steppers, options.rounds, options.seconds)
    return {name: rate * running[name].num_envs for name, rate in rates.items()}


def steps(options):
    import benchmark_envs as envs

    ms, results = envs.loops_per_millisecond(), {}
    # Workloads that share a factory differ in the least and the most work of a step.
    workloads = {
        envs.cartpole: {"CartPole": None},
        envs.cartpole_with_info: {"CartPole + info": None},
        envs.Frames: {"frame": None, "frame + 1 ms": (ms, ms), "frame + 0.2 or 2 ms": (ms // 5, 2 * ms)},
    }
    for factory, variants in workloads.items():
        if titles := chosen(variants, options.workloads):
            names = chosen(CONTENDERS, options.contenders)
            with opened(
                {name: partial(contender(name), [factory] * options.envs) for name in names}
            ) as running:
                for title in titles:
                    for each in running.values() if variants[title] else ():
                        each.set_attr("loops", dict(zip(("least", "most"), variants[title], strict=True)))
                    results[title] = race(running, options)
    return results


def start(options, how="plain"):
    def measure(name):
        script, case = Path(__file__).with_name("benchmark_start.py"), [*CONTENDERS[name], options.envs, how]
        return json.loads(
            subprocess.check_output([sys.executable, script, json.dumps(case)]).splitlines()[-1]
        )

    return {name: measure(name) for name in chosen(CONTENDERS, options.contenders, "SB3 Subproc|ours, SB3")}


def start_monitored(options):
    return start(options, "make_vec_env")


def usage(options):
    from benchmark_envs import cartpole
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env

    def train(running):
        size = 128 * options.envs
        models = {
            name: PPO("MlpPolicy", envs, n_steps=128, batch_size=512, n_epochs=4)
            for name, envs in running.items()
        }
        actions = {name: partial(model.learn, size) for name, model in models.items()}
        return {
            name: rate * size for name, rate in take_turns(actions, options.rounds, options.seconds).items()
        }

    ask = operator.methodcaller("env_method", "get_total_steps", indices=[0])
    races = {
        "make_vec_env": partial(race, options=options),
        "with env_method": partial(race, options=options, also=ask),
        "PPO": train,
    }
    names = chosen(CONTENDERS, options.contenders, "SB3")
    with opened(
        {n: partial(make_vec_env, cartpole, options.envs, vec_env_cls=contender(n)) for n in names}
    ) as running:
        return {title: races[title](running) for title in chosen(races, options.workloads)}


def scale(options):
    from benchmark_envs import cartpole

    makers = {
        f"{name}, {count} envs": partial(contender(name), [cartpole] * count)
        for name in chosen(CONTENDERS, options.contenders, "ours, SB3")
        for count in (16, 160)
    }
    with opened(makers) as running:
        return {
            name: {"microseconds per env step": 1e6 / rate} for name, rate in race(running, options).items()
        }
