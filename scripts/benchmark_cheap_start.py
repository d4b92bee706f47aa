"""What a worker's data and imports cost: the stock spawn, ours, and where there is one, a real fork."""

import json
import multiprocessing
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

DATA = """
import json, multiprocessing as mp, sys, time
import numpy as np, psutil

def work(table, link):
    link.send(None)
    assert table.sum() == table.size
    link.send(None)
    link.recv()

def private_bytes(pid):
    if sys.platform == "win32" and __import__("winsafe_mp._win32")._win32.under_wine():
        return None  # Its counters are made up.
    return psutil.Process(pid).memory_full_info().uss

if __name__ == "__main__":
    context, table, workers = mp.get_context(sys.argv[1]), np.ones(125_000_000), []
    started = time.perf_counter()
    for _ in range(8):
        near, far = context.Pipe()
        workers.append((near, context.Process(target=work, args=(table, far))))
        workers[-1][1].start()
    [near.recv() for near, _ in workers]
    seconds = time.perf_counter() - started
    [near.recv() for near, _ in workers]
    private = private_bytes(workers[-1][1].pid)
    for near, worker in workers:
        near.send(None), worker.join()
    print(json.dumps({"seconds": round(seconds, 2), "private MB": private and private // 10**6}))
"""
TORCH = """
import json, multiprocessing as mp, sys, time
import torch

def work(link):
    link.send(torch.ones(1).item())

def first_message():
    near, far = mp.Pipe()
    worker, started = mp.Process(target=work, args=(far,)), time.perf_counter()
    worker.start(), near.recv()
    seconds = time.perf_counter() - started
    worker.join()
    return seconds

def epoch():
    started = time.perf_counter()
    assert len(list(torch.utils.data.DataLoader(range(64), batch_size=8, num_workers=2))) == 8
    return time.perf_counter() - started

if __name__ == "__main__":
    mp.set_start_method(sys.argv[1])
    measure, times = globals()[sys.argv[2]], []
    for _ in range(4):
        time.sleep(2 * times[0] + 1 if times and sys.argv[3] == "pause" else 0)  # The learner's turn.
        times.append(measure())
    print(json.dumps(times))
"""


def contenders(flag):
    found = {"stock spawn": ([], "spawn"), flag: (["-m", "winsafe_mp", "run", flag], "spawn")}
    return found | ({"real fork": ([], "fork")} if "fork" in multiprocessing.get_all_start_methods() else {})


def run(source, launcher, *arguments):
    with tempfile.TemporaryDirectory() as folder:
        (script := Path(folder, "script.py")).write_text(source)
        return json.loads(subprocess.check_output([sys.executable, *launcher, script, *arguments]))


def shared_data():
    return {
        f"8 workers with 1 GB, {name}": run(DATA, launcher, method)
        for name, (launcher, method) in contenders("--like-fork").items()
    }


def warm_start():
    unguarded = TORCH.replace('if __name__ == "__main__":', "if True:")
    first, *later = run(
        unguarded, ["-m", "winsafe_mp", "run", "--warm-start"], "spawn", "first_message", "pause"
    )
    return {"No main guard, first (s)": first, "No main guard, later (s)": statistics.median(later)} | {
        f"{title}, {name} (s)": statistics.median(
            run(TORCH, launcher, method, function, "pause" if launcher else "none")[1:]
        )
        for title, function in (("First message", "first_message"), ("DataLoader epoch", "epoch"))
        for name, (launcher, method) in contenders("--warm-start").items()
    }
