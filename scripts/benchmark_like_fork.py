"""Time a worker that starts like a fork against one that is spawned, from `start()` to `join()`."""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

SCRIPT = """
import dataclasses, multiprocessing, sys, time
import numpy as np
import winsafe_mp
winsafe_mp.install()

TABLE = np.arange(1000)

@dataclasses.dataclass
class Config:
    gamma: float = 0.99

def work(config):
    assert config.gamma * TABLE.sum()

def main():
    for _ in range(6):
        worker = multiprocessing.get_context("spawn").Process(target=work, args=(Config(),))
        started = time.perf_counter()
        worker.start()
        worker.join()
        print(time.perf_counter() - started)
        if worker.exitcode:
            sys.exit(1)
"""
ENDINGS = {
    "plain spawn": "if __name__ == '__main__':\n    main()",
    "like a fork": "main()",
    "like a fork, with an unused 1 GB global": "BUFFER = np.ones(10**9, np.uint8)\nmain()",
}


def like_fork():
    times = {title: [] for title in ENDINGS}
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "script.py")
        for _ in range(3 if sys.platform == "win32" else 11):
            for title, ending in ENDINGS.items():
                script.write_text(SCRIPT + ending)
                times[title].append(
                    [1000 * float(each) for each in subprocess.check_output([sys.executable, script]).split()]
                )
    results = {}
    for title, runs in times.items():
        results[f"First worker, {title} (ms)"] = statistics.median(run[0] for run in runs)
        results[f"Later workers, {title} (ms)"] = statistics.median(each for run in runs for each in run[1:])
    return results
