"""Its import prints, and makes, moves and removes files."""

import logging
import os
import shutil

import numpy as np

print("imported")
shutil.rmtree("run", ignore_errors=True)
os.mkdir("run")
if os.path.exists("last.txt"):
    os.replace("last.txt", "before_last.txt")
logging.basicConfig(filename="run/log.txt", filemode="w", level=logging.INFO, format="%(message)s")
results = open("run/results.txt", "w", buffering=1)  # noqa: SIM115
table = np.memmap("run/table.bin", np.uint8, "w+", shape=2)
