"""A small training job on stock multiprocessing: demo_job.py (held | bug | exit) FOLDER."""

import atexit
import multiprocessing
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np

ARMS = np.array([0.2, 0.8, 0.5])
VIEWER = """
import _winapi, sys, time
_winapi.CreateFile(sys.argv[1], _winapi.GENERIC_READ, 1, 0, _winapi.OPEN_EXISTING, 0, 0)
print(flush=True)
time.sleep(1)
"""


class Logger:
    """Writes from a thread and closes itself at exit, as TensorBoard's writers do."""

    def __init__(self, path):
        self.path, self.lines = path, multiprocessing.Queue()
        self.thread = threading.Thread(target=self.write, daemon=True)
        self.thread.start()
        atexit.register(self.close)

    def write(self):
        with open(self.path, "w") as file:
            file.writelines(iter(self.lines.get, None))

    def close(self):
        self.lines.put(None)
        self.thread.join()


def bandit(link, rank, scene, folder):
    random = np.random.default_rng(rank)
    for step, arm in enumerate(iter(link.recv, None)):
        payouts = ARMS[:1] if scene == "bug" and rank == 1 and step > 30 else ARMS
        reward = float(random.random() < payouts[arm])
        Path(folder, f"preview_{rank}.pgm").write_bytes(b"P5 1 1 255 " + bytes([int(255 * reward)]))
        link.send(reward)


def evaluate(arm, path):
    logger = Logger(path)
    logger.lines.put(f"arm {arm} pays {ARMS[arm]}\n")
    logger.thread.join(0.3)


class Envs:
    def __init__(self, scene, folder):
        self.links = []
        for rank in range(2):
            near, far = multiprocessing.Pipe()
            multiprocessing.Process(target=bandit, args=(far, rank, scene, folder), daemon=True).start()
            far.close()
            self.links.append(near)

    def step(self, arm):
        for link in self.links:
            link.send(arm)
        return np.mean([link.recv() for link in self.links])

    def __del__(self):
        for link in self.links:
            link.send(None)


if __name__ == "__main__":
    scene, folder = sys.argv[1:]
    multiprocessing.set_start_method("spawn")
    envs, values = Envs(scene, folder), np.zeros(len(ARMS))
    for step in range(150):
        if step == 20 and scene == "held":
            viewer = subprocess.Popen(
                [sys.executable, "-c", VIEWER, Path(folder, "preview_1.pgm")], stdout=-1
            )
            atexit.register(viewer.communicate)
            viewer.stdout.readline()
        arm = step % len(ARMS)
        values[arm] += 0.05 * (envs.step(arm) - values[arm])
    if scene == "exit":
        evaluator = multiprocessing.Process(target=evaluate, args=(values.argmax(), Path(folder, "log")))
        evaluator.start()
        evaluator.join(10)
    print(f"finished training: the best arm is {values.argmax()}")
