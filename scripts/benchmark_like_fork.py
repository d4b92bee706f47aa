"""Time a worker that starts like a fork against one that is spawned, from `start()` to `join()`."""

import compileall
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
MODULE = """
import dataclasses, enum
RATE, NAMES, SIZES = 0.5, ["a", "b"], {"width": 64}

class Layer:
    units = 8
    def __init__(self, size=1): self.size = size
    def forward(self, value): return value * self.size * RATE
    def reset(self): self.size = SIZES["width"]

DEFAULT = Layer()
""" + "".join(
    f"def step{n}(value, scale=2): return [value * scale + len(each) for each in NAMES]\n" for n in range(8)
)
GUARDED, UNGUARDED = "if __name__ == '__main__':\n    main()", "main()"
CASES = {  # The script's ending, and the number of own modules.
    "plain spawn": (GUARDED, 0),
    "like a fork": (UNGUARDED, 0),
    "like a fork, with an unused 1 GB global": ("BUFFER = np.ones(10**9, np.uint8)\nmain()", 0),
    "plain spawn, 300 own modules": (GUARDED, 300),
    "like a fork, 300 own modules": (UNGUARDED, 300),
    "like a fork, 3000 own modules": (UNGUARDED, 3000),
}


def like_fork():
    times = {title: [] for title in CASES}
    with tempfile.TemporaryDirectory() as folder:
        script, package = Path(folder, "script.py"), Path(folder, "project")
        package.mkdir()
        for number in range(3000):
            (package / f"part{number}.py").write_text(MODULE)
        compileall.compile_dir(package, quiet=1)
        for _ in range(3 if sys.platform == "win32" else 7):
            for title, (ending, modules) in CASES.items():
                imports = "".join(f"import project.part{number}\n" for number in range(modules))
                script.write_text(imports + SCRIPT + ending)
                times[title].append(
                    [1000 * float(each) for each in subprocess.check_output([sys.executable, script]).split()]
                )
    results = {}
    for title, runs in times.items():
        results[f"First worker, {title} (ms)"] = statistics.median(run[0] for run in runs)
        results[f"Later workers, {title} (ms)"] = statistics.median(each for run in runs for each in run[1:])
    return results
