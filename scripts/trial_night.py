"""End two unedited trainers at random moments, stock and under winsafe_mp, and count what still loads.

    python scripts/trial_night.py [--count 50] [--jobs 2] [--trainer cleanrl|sb3] [--side stock|ours]

Each run is ended by a kill, a worker's death or Ctrl-C. On Windows, another process holds its files now and
then. Both sides get the same endings after the same delays. It needs Stable-Baselines3 and psutil. The exit
code is 0 if ours lived until each ending, and its newest checkpoint and its rescue loaded every time.
"""

import argparse
import collections
import contextlib
import ctypes
import json
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil

import winsafe_mp
from winsafe_mp.testing import held

WINDOWS = sys.platform == "win32"
ENDINGS = "kill", "worker's death", "Ctrl-C"
COUNTED = "lived until its ending", "ended", "checkpoint loads", "rescue loads"
OURS = "-m", "winsafe_mp", "run", "--rescue", "rescued", "--rescue-every", "0.5", "--log", "run.log"
LONGEST_DELAY, START_LIMIT, EXIT_LIMIT = 1.5, 240, 60
BATCH = 40  # The runs whose files are loaded with one import of torch.


def scan(folder, rng, stop):
    """Hold the log, the newest checkpoint or a file of the rolling copy, as a viewer or a scanner does."""
    while WINDOWS and not stop.is_set():
        # A file may be open in its writer, or gone already. Ctrl-C ends the holder too.
        with contextlib.suppress(PermissionError, FileNotFoundError, RuntimeError):
            choices = [[folder / "progress.csv"], checkpoints(folder)[-1:], [*folder.glob("rescued/*/*")]]
            if paths := choices[rng.randrange(3)]:
                with held(rng.choice(paths), share=rng.choice(["none", "read", "write", "delete"])):
                    stop.wait(rng.uniform(0.1, 0.5))
        stop.wait(rng.uniform(0, 0.2))


def checkpoints(folder):
    return sorted(folder.glob("model_*"), key=lambda path: int(re.search(r"\d+", path.name)[0]))


def wait_for(is_done, seconds):
    deadline = time.monotonic() + seconds
    while not is_done() and time.monotonic() < deadline:
        time.sleep(0.02)
    return is_done()


def end_one(trainer, side, number, seed):
    """Run and end one trainer in this folder. This process has a console of its own, for Ctrl-C."""
    folder, rng, stop = Path.cwd(), random.Random(f"{seed} {number}"), threading.Event()
    ending, delay = ENDINGS[number % 3], rng.uniform(0, LONGEST_DELAY)
    began = time.monotonic()
    if WINDOWS:
        ctypes.windll.kernel32.SetConsoleCtrlHandler(None, False)  # Our starter may have switched Ctrl-C off.
    signal.signal(signal.SIGINT, lambda *_: None)
    command = [sys.executable, *OURS * (side == "ours"), Path(__file__).with_name(f"trial_{trainer}.py")]
    with open("stdout.txt", "w") as out, open("stderr.txt", "w") as err:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=out, stderr=err)

    def is_under_way():
        has_copy = side == "stock" or "rolling copy in" in Path("run.log").read_text("utf-8")
        return has_copy and Path("stdout.txt").read_text().count("update") >= 3

    wait_for(lambda: process.poll() is not None or Path("stdout.txt").stat().st_size, START_LIMIT)
    if not wait_for(lambda: process.poll() is not None or is_under_way(), START_LIMIT) or process.returncode:
        process.kill()
        sys.exit(f"The trainer did not start. See {folder / 'stderr.txt'}.")
    workers = [psutil.Process(int(pid)) for pid in Path("stdout.txt").read_text().splitlines()[0].split()[1:]]
    family = [*psutil.Process(process.pid).children(recursive=True), *workers]
    scanner = threading.Thread(target=scan, args=(folder, rng, stop))
    scanner.start()
    time.sleep(delay)
    if lived := process.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):  # A hold has just ended the run.
            if ending == "Ctrl-C":
                os.kill(0, signal.CTRL_C_EVENT if WINDOWS else signal.SIGINT)
            else:
                (process if ending == "kill" else workers[0]).kill()
    ended = wait_for(lambda: process.poll() is not None, EXIT_LIMIT)
    stop.set()
    scanner.join()
    for each in (process, *family):
        with contextlib.suppress(psutil.Error):  # Most have ended.
            each.kill()
    process.wait()
    lived = lived and "PermissionError" not in Path("stderr.txt").read_text(errors="replace")
    for path in checkpoints(folder)[:-1]:
        path.unlink()
    Path("ended.json").write_text(json.dumps([trainer, ending, time.monotonic() - began, lived, ended]))


def loads(paths):
    import torch
    from stable_baselines3 import PPO

    try:
        for path in paths:
            PPO.load(path) if path.suffix == ".zip" else torch.load(path)
    except Exception:
        return False
    return bool(paths)


def rescued(folder, trainer, ending):
    """Return the files of the rescue, or after a kill of the newest rolling copy. None may be missing."""
    copies = [each for each in folder.glob("rescued/rolling_*") if each.suffix != ".tmp"]
    if ending == "kill":
        places = sorted(copies, key=lambda path: int(path.name.rpartition("_")[2]))[-1:]
    else:
        places = [folder / "rescued"] if trainer == "sb3" else folder.glob("rescued/rescue_*")
    files = [path for place in places for path in place.glob("*.zip" if trainer == "sb3" else "*.pt")]
    return files if len(files) == (1 if trainer == "sb3" else 2) else []


def load_all(*folders):
    import torch

    torch.set_num_threads(1)
    for folder in map(Path, folders):
        trainer, ending, *rest = json.loads((folder / "ended.json").read_text())
        rest += loads(checkpoints(folder)[-1:]), loads(rescued(folder, trainer, ending))
        (folder / "loaded.json").write_text(json.dumps([ending, *rest]))


def start(folder, step, *arguments):
    """Run a function of this file in a process with a console of its own."""
    alone = {"creationflags": subprocess.CREATE_NO_WINDOW} if WINDOWS else {"start_new_session": True}
    paths = [str(Path(winsafe_mp.__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    with open(folder / "trial.txt", "a") as out:
        return subprocess.Popen(
            [sys.executable, Path(__file__).absolute(), "--step", json.dumps([step, *arguments])],
            cwd=folder,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(paths)},
            stdin=subprocess.DEVNULL,
            stdout=out,
            stderr=out,
            **alone,
        )


def judge(root, cells, totals):
    """Load what these runs have left. Another process does it: under Wine, torch can crash a long one."""
    for _ in range(3):
        left = [
            each for each in cells if (each / "ended.json").exists() and not (each / "loaded.json").exists()
        ]
        if left:
            process = start(root, "load_all", *map(str, left))
            wait_for(lambda process=process: process.poll() is not None, START_LIMIT)
            process.kill()
    for folder, cell in cells.items():
        if not (folder / "loaded.json").exists():
            print(f"{folder.name}: the trial itself failed, which counts as a loss. See its trial.txt.")
            continue
        ending, seconds, *found = json.loads((folder / "loaded.json").read_text())
        totals[cell].update({**dict(zip(COUNTED, found, strict=True)), "seconds": seconds})
        missed = [what for what, holds in zip(COUNTED, found, strict=True) if not holds]
        print(f"{folder.name}: {ending}, {seconds:.0f} s, failed: {', '.join(missed) or '-'}", flush=True)
        if cell[1] == "stock" or not missed:
            shutil.rmtree(folder, ignore_errors=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--count", type=int, default=50, help="endings for each trainer and side")
    parser.add_argument("--jobs", type=int, default=2, help="runs at a time")
    parser.add_argument("--trainer", choices=["cleanrl", "sb3"], help="default: both")
    parser.add_argument("--side", choices=["stock", "ours"], help="default: both")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--step", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.step:
        name, *arguments = json.loads(options.step)
        return {"end_one": end_one, "load_all": load_all}[name](*arguments)
    trainers = [options.trainer] if options.trainer else ["cleanrl", "sb3"]
    sides = [options.side] if options.side else ["stock", "ours"]
    totals = {(trainer, side): collections.Counter() for trainer in trainers for side in sides}
    runs = [(*cell, number) for number in range(options.count) for cell in totals]
    root = Path(tempfile.mkdtemp(prefix="trial_night_"))
    for first in range(0, len(runs), BATCH):
        running, cells = [], {}
        for trainer, side, number in runs[first : first + BATCH]:
            while sum(each.poll() is None for each in running) >= options.jobs:
                time.sleep(0.1)
            (folder := root / f"{trainer}_{side}_{number}").mkdir()
            cells[folder] = trainer, side
            running.append(start(folder, "end_one", trainer, side, number, options.seed))
        for each in running:
            each.wait()
        judge(root, cells, totals)
    print(f"\n{f'Of {options.count} runs':24}", *(f"{' '.join(cell):>14}" for cell in totals))
    for what in COUNTED:
        print(f"{what:24}", *(f"{each[what]:14d}" for each in totals.values()))
    print(
        f"{'seconds for each':24}", *(f"{each['seconds'] / options.count:14.1f}" for each in totals.values())
    )
    if not any(each.is_dir() for each in root.iterdir()):
        shutil.rmtree(root, ignore_errors=True)
        return 0
    print(f"The folders of the failures are in {root}.")
    return 1


if __name__ == "__main__":
    sys.exit(main())
