"""Train real PPO while files are held and workers are killed or hang, then see that nothing was lost.

    python scripts/soak_training.py [--minutes 60] [--envs 4]

It needs Stable-Baselines3 and psutil. Files can be held on Windows only. The exit code is 0 if the
model loads, the logs are whole, and memory and handles stayed flat.
"""

import argparse
import collections
import csv
import ctypes
import functools
import os
import random
import signal
import statistics
import sys
import tempfile
import threading
import time
import warnings
from pathlib import Path

import gymnasium as gym

import winsafe_mp

FAULT_EVERY = 20  # Seconds, on average, over all envs.
STEP_TIMEOUT = 5
MOST_GROWTH = {"MB": 20, "handles": 10, "processes": 1}  # The scanner's holder comes and goes.


class Unlucky(gym.Wrapper):
    """Keeps rewriting a preview file, until its process is killed or hangs at a random moment."""

    def __init__(self, env, folder, rank, lifetime):
        super().__init__(env)
        self.folder, self.preview, self.hanging = folder, folder / f"preview_{rank}.txt", False
        timer = threading.Timer(random.expovariate(1 / lifetime), self.fail)
        timer.daemon = True
        timer.start()

    def fail(self):
        fault = random.choice(["kills", "hangs"])
        winsafe_mp.append(self.folder / "faults.log", f"{fault}\n")
        if fault == "kills":
            os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
        self.hanging = True

    def step(self, action):
        while self.hanging:
            time.sleep(1)
        result = super().step(action)
        if random.random() < 0.01:
            self.preview.write_text(str(result[0]))
        return result


def make_env(folder, rank, lifetime):
    from stable_baselines3.common.monitor import Monitor

    random.seed()
    return Monitor(Unlucky(gym.make("CartPole-v1"), folder, rank, lifetime), str(folder / str(rank)))


def scan(folder, stop, counts):
    from winsafe_mp.testing import held

    while sys.platform == "win32" and not stop.is_set():
        path = random.choice([folder / "model.zip", random.choice([*folder.iterdir()])])
        try:
            with held(path, share=random.choice(["none", "read", "write", "delete"])):
                counts["holds"] += 1
                stop.wait(random.uniform(0.1, 1.5))
        except (PermissionError, FileNotFoundError):  # Its writer has it open, or it was a temporary file.
            counts["refused holds"] += 1
        stop.wait(random.uniform(0, 2))


def usage():
    import psutil

    me = psutil.Process()
    if sys.platform == "win32":  # Wine always reports a count of 0, so each possible handle is asked for.
        exists, flags = ctypes.windll.kernel32.GetHandleInformation, ctypes.byref(ctypes.c_ulong())
        handles = sum(bool(exists(each, flags)) for each in range(4, 8192, 4))
    else:
        handles = me.num_fds()
    return {"MB": me.memory_info().rss / 1e6, "handles": handles, "processes": len(me.children(True))}


def train(folder, minutes, envs, counts):
    """Return the trained model, and the usage after each round of learning."""
    from stable_baselines3 import PPO
    from stable_baselines3.common.logger import configure

    from winsafe_mp.sb3 import SubprocVecEnv

    def count(variables, _):
        counts["episodes"] += sum("episode" in info for info in variables["infos"])
        counts["restarts"] += sum("restarted" in info for info in variables["infos"])
        return True

    factories = [functools.partial(make_env, folder, rank, FAULT_EVERY * envs) for rank in range(envs)]
    vector = SubprocVecEnv(factories, restarts=10**6, step_timeout=STEP_TIMEOUT)
    model, samples = PPO("MlpPolicy", vector, n_steps=256, n_epochs=2), []
    model.set_logger(configure(str(folder), ["csv"]))
    scanner = threading.Thread(target=scan, args=(folder, stop := threading.Event(), counts))
    scanner.start()
    try:
        deadline = time.monotonic() + 60 * minutes
        while time.monotonic() < deadline or len(samples) < 4:
            model.learn(256 * envs, count, reset_num_timesteps=False)
            model.save(folder / "model.zip")
            samples.append(usage())
    finally:
        stop.set()
        scanner.join()
        vector.close()
        model.logger.close()
    return model, samples


def rows(path, skip=0):
    """Read a CSV log. A row that was cut off or run together raises."""
    header, *lines = csv.reader(path.read_text().splitlines()[skip:])
    return [{name: float(text or "nan") for name, text in zip(header, line, strict=True)} for line in lines]


def problems(folder, model, samples, counts):
    import torch

    loaded = type(model).load(folder / "model.zip")
    if not all(map(torch.equal, loaded.policy.parameters(), model.policy.parameters())):
        yield "the saved model is not the trained one"
    if (logged := len(rows(folder / "progress.csv"))) != len(samples):
        yield f"progress.csv has {logged} rows for {len(samples)} saves"
    # An env can be killed after it logs an episode and before it reports it.
    logged = sum(len(rows(path, skip=1)) for path in folder.glob("*monitor.csv"))
    if not counts["episodes"] <= logged <= counts["episodes"] + counts["kills"]:
        yield f"the monitor files have {logged} rows for {counts['episodes']} episodes"
    quarter = len(samples) // 4  # The first is for warming up.
    for name, most in MOST_GROWTH.items():
        parts = samples[quarter : 2 * quarter], samples[-quarter:]
        early, late = (statistics.median(each[name] for each in part) for part in parts)
        print(f"{name}: {early:.0f} in the second quarter, {late:.0f} in the last")
        if late - early > most:
            yield f"{name} grew from {early:.0f} to {late:.0f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--envs", type=int, default=4)
    options, counts = parser.parse_args(), collections.Counter()
    winsafe_mp.install()
    warnings.simplefilter("ignore", RuntimeWarning)  # One for each restart, and those are counted.
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "faults.log").touch()
        model, samples = train(folder, options.minutes, options.envs, counts)
        counts.update(
            (folder / "faults.log").read_text().split(), steps=model.num_timesteps, saves=len(samples)
        )
        print(", ".join(f"{number} {what}" for what, number in sorted(counts.items())))
        found = list(problems(folder, model, samples, counts))
    print("\n".join(found) or "The model loads, the logs are whole, and memory and handles are flat.")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
