"""Measure winsafe_mp against the stock classes. Run it on an idle machine.

    python scripts/benchmark.py [PART ...] [--json FILE]
    python scripts/benchmark.py --chart OUT.png FILE.json ...

Parts: overhead, steps, start, start_monitored, usage, scale (default: all).
Contenders take turns in short rounds within one run, so that a slow spell of the machine hits them
alike. Rates are medians of the rounds.
"""

import argparse
import json
import operator
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

ENVS, CORES = 16, os.cpu_count()


def take_turns(actions, rounds=15, seconds=0.2):
    """Return each action's median calls per second."""
    rates = {name: [] for name in actions}
    for number in range(-1, rounds):  # The first round is a warm-up.
        for name in list(actions)[:: 1 if number % 2 else -1]:
            action, calls, started = actions[name], 0, time.perf_counter()
            while (spent := time.perf_counter() - started) < seconds:
                action()
                calls += 1
            rates[name].append(calls / spent)
    return {name: statistics.median(each[1:]) for name, each in rates.items()}


def fresh(*arguments):
    """Run a part of this script in a new interpreter, and return what it measured."""
    output = subprocess.check_output([sys.executable, __file__, "--inner", *map(str, arguments)])
    return json.loads(output.splitlines()[-1])


# What protection costs


def echo(link):
    for message in iter(link.recv, None):
        link.send(message)


def overhead():
    code = "import multiprocessing; from time import perf_counter as now; t = now(); "
    code += "import winsafe_mp; print(now() - t)"
    imports = [float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(9)]
    return {"import, ms": 1000 * statistics.median(imports), **fresh("inner_overhead")}


def inner_pipe(protected):
    """Time round trips whenever stdin asks, in a process that has only the one kind of pipe."""
    import multiprocessing

    if protected == "yes":
        import winsafe_mp

        winsafe_mp.install()
    near, far = multiprocessing.Pipe()
    multiprocessing.get_context("spawn").Process(target=echo, args=(far,)).start()
    for _ in sys.stdin:
        started = time.perf_counter()
        for _ in range(200):
            near.send(("step", 1))
            near.recv()
        print(time.perf_counter() - started, flush=True)
    near.send(None)


def pipe_ratio():
    # Several pairs of each kind, because a pair's speed depends on the cores that it lands on.
    times = {"yes": [], "no": []}
    with ExitStack() as stack:
        command, pipes = [sys.executable, __file__, "--inner", "inner_pipe"], {"stdin": -1, "stdout": -1}
        pairs = [
            (kind, stack.enter_context(subprocess.Popen([*command, kind], **pipes))) for kind in [*times] * 4
        ]
        for kind, pair in pairs * 60:
            os.write(pair.stdin.fileno(), b"\n")
            times[kind].append(float(pair.stdout.readline()))
        for _, pair in pairs:
            pair.communicate()
    return statistics.median(times["yes"]) / statistics.median(times["no"])


def inner_overhead():
    def bare_write():
        with stock_open(temp := f"{path}.{os.getpid()}.tmp", "wb") as file:
            file.write(data)
        stock_replace(temp, path)

    def atomic_write():
        with winsafe_mp.atomic_write(path, "wb", best_effort=True) as file:
            file.write(data)

    def ratio(stock, ours):
        rates = take_turns({"stock": stock, "ours": ours}, rounds=101, seconds=0.03)
        return rates["stock"] / rates["ours"]

    stock_open, stock_replace = open, os.replace
    import winsafe_mp

    with tempfile.TemporaryDirectory() as folder:
        path, data = os.path.join(folder, "frame.jpg"), os.urandom(20_000)
        results = {"droppable write, times bare": ratio(bare_write, atomic_write)}
        winsafe_mp.install()
        results["open(), times stock"] = ratio(
            lambda: stock_open(path, "rb").close(), lambda: open(path, "rb").close()
        )
    results["pipe round trip, times stock"] = pipe_ratio()
    return results


# Vector envs


def classes():
    import gymnasium
    from stable_baselines3.common import vec_env

    from winsafe_mp.gymnasium import AsyncVectorEnv
    from winsafe_mp.sb3 import SubprocVecEnv

    return {
        "SB3 DummyVecEnv": vec_env.DummyVecEnv,
        "SB3 SubprocVecEnv": vec_env.SubprocVecEnv,
        "Gymnasium AsyncVectorEnv": gymnasium.vector.AsyncVectorEnv,
        "ours, SB3": SubprocVecEnv,
        "ours, Gymnasium": AsyncVectorEnv,
        "ours, SB3, packed": partial(SubprocVecEnv, workers=CORES),
        "ours, Gymnasium, packed": partial(AsyncVectorEnv, workers=CORES),
    }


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


def race(running):
    """Return env steps per second."""
    rates = take_turns({name: stepper(envs) for name, envs in running.items()})
    return {name: rate * running[name].num_envs for name, rate in rates.items()}


@contextmanager
def opened(makers):
    with ExitStack() as stack:
        yield {name: stack.enter_context(closing(make())) for name, make in makers.items()}


def steps():
    from benchmark_envs import Frames, cartpole, loops_per_millisecond

    results, loops = {}, loops_per_millisecond()
    with opened({name: partial(kind, [cartpole] * ENVS) for name, kind in classes().items()}) as running:
        results["CartPole"] = race(running)
    with opened({name: partial(kind, [Frames] * ENVS) for name, kind in classes().items()}) as running:
        results["frame"] = race(running)
        for envs in running.values():
            envs.set_attr("loops", loops)
        results["frame + 1 ms"] = race(running)
    return results


def sb3_classes():
    return {name: kind for name, kind in classes().items() if "SB3" in name}


def start(how="plain"):
    return {
        name: fresh("inner_start", name, how)
        for name in ("SB3 SubprocVecEnv", "ours, SB3", "ours, SB3, packed")
    }


def start_monitored():
    return start("make_vec_env")


def inner_start(name, how):
    import psutil
    from benchmark_envs import cartpole
    from stable_baselines3.common.env_util import make_vec_env

    kind, started = classes()[name], time.perf_counter()
    envs = kind([cartpole] * ENVS) if how == "plain" else make_vec_env(cartpole, ENVS, vec_env_cls=kind)
    with closing(envs):
        envs.reset()
        seconds = time.perf_counter() - started
        workers = [psutil.Process(each.pid) for each in envs.processes]
        # Linux can share out the pages that processes have in common. Windows counts them in each.
        sizes = [each.memory_full_info().pss if psutil.LINUX else each.memory_info().rss for each in workers]
    return {"seconds": seconds, "GB": sum(sizes) / 1e9}


def usage():
    from benchmark_envs import cartpole
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env

    makers = {
        name: partial(make_vec_env, cartpole, ENVS, vec_env_cls=kind) for name, kind in sb3_classes().items()
    }
    with opened(makers) as running:
        ask = operator.methodcaller("env_method", "get_total_steps", indices=[0])
        models = {
            name: PPO("MlpPolicy", envs, n_steps=128, batch_size=512, n_epochs=4)
            for name, envs in running.items()
        }
        races = {
            "make_vec_env": (ENVS, {name: stepper(envs) for name, envs in running.items()}),
            "with env_method": (ENVS, {name: stepper(envs, ask) for name, envs in running.items()}),
            "PPO": (128 * ENVS, {name: partial(model.learn, 128 * ENVS) for name, model in models.items()}),
        }
        return {
            title: {name: rate * size for name, rate in take_turns(actions, rounds=9).items()}
            for title, (size, actions) in races.items()
        }


def scale():
    from benchmark_envs import cartpole

    kinds = {name: kind for name, kind in sb3_classes().items() if "ours" in name}
    makers = {
        f"{name}, {n} envs": partial(kind, [cartpole] * n) for name, kind in kinds.items() for n in (16, 160)
    }
    with opened(makers) as running:
        rates = race(running)
    return {name: {"microseconds per env step": 1e6 / rate} for name, rate in rates.items()}


# Output


def against_best_peer(rates):
    best = max(rate for name, rate in rates.items() if name.endswith(("SubprocVecEnv", "AsyncVectorEnv")))
    return {name: rate / best for name, rate in rates.items()}


def show(part, results):
    print(f"\n{part}")
    for title, value in results.items():
        if not isinstance(value, dict):
            print(f"  {title:34} {value:.3f}")
        elif part in ("steps", "usage"):
            print(f"  {title}: env steps per second, and times the faster subprocess peer")
            for name, ratio in against_best_peer(value).items():
                print(f"    {name:28} {value[name]:10,.0f} {ratio:6.2f}x")
        else:
            print(f"  {title}: {json.dumps(value)}", flush=True)


def chart(out, files):
    import matplotlib.pyplot as plt

    figure, rows = plt.subplots(
        len(files), 3, figsize=(11, 2.7 * len(files)), sharey=True, squeeze=False, layout="constrained"
    )
    for axes, file in zip(rows, files, strict=True):
        results = json.loads(Path(file).read_text())
        for axis, (title, rates) in zip(axes, results["steps"].items(), strict=True):
            colours = ["#1f6fb2" if "ours" in name else "#9a9a9a" for name in rates]
            bars = axis.barh(list(rates), [rate / 1000 for rate in rates.values()], color=colours)
            axis.bar_label(bars, [f"{each:.1f}x" for each in against_best_peer(rates).values()], padding=3)
            axis.set(title=f"{title}, {results['platform']}", xlabel="thousand env steps per second")
            axis.margins(x=0.16)
            axis.spines[["top", "right"]].set_visible(False)
    rows[0][0].invert_yaxis()
    figure.savefig(out, dpi=90)


def main():
    parts = {each.__name__: each for each in (overhead, steps, start, start_monitored, usage, scale)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also save the results")
    parser.add_argument("--chart", nargs="+", metavar="FILE", help="draw saved results")
    parser.add_argument("--inner", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.inner:
        return print(json.dumps(globals()[options.inner[0]](*options.inner[1:])))
    if options.chart:
        return chart(options.chart[0], options.chart[1:])
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    print(f"{sys.platform}, Python {platform.python_version()}, {CORES} cores")
    results = {"platform": "Windows Python" if sys.platform == "win32" else platform.system()}
    for name in options.parts or parts:
        results[name] = parts[name]()
        show(name, results[name])
        if options.json:
            options.json.write_text(json.dumps(results, indent=1))


# Start-up is measured for a script that imports SB3 at its top. Workers that import the script do so too.
if "inner_start" in sys.argv:
    import stable_baselines3  # noqa: F401

if __name__ == "__main__":
    main()
