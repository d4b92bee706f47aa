"""What the plain line itself costs the process that has it, each time in a new interpreter."""

import statistics
import subprocess
import sys

PROGRAM = """
import time
{before}
began = time.perf_counter()
{timed}
took = time.perf_counter() - began
import psutil
print(took, psutil.Process().memory_info().rss)
"""
LINE = "import winsafe_mp; winsafe_mp.install()"
LIBRARIES = "import stable_baselines3"


def measure(rounds, *programs):
    """Let the programs take turns, and return the median milliseconds and megabytes of each."""
    results = {each: [] for each in programs}
    for before, timed in programs * rounds:
        code = PROGRAM.format(before=before, timed=timed)
        seconds, size = map(float, subprocess.check_output([sys.executable, "-c", code]).split())
        results[before, timed].append((1000 * seconds, size / 1e6))
    return [[statistics.median(column) for column in zip(*rows, strict=True)] for rows in results.values()]


def install():
    nothing, only_import, first = measure(15, ("", ""), ("", "import winsafe_mp"), ("", LINE))
    later, stock, protected = measure(5, (LIBRARIES, LINE), ("", LIBRARIES), (LINE, LIBRARIES))
    return {
        "the import alone, ms": only_import[0],
        "as the first line, ms": first[0],
        "as the first line, MB": first[1] - nothing[1],
        "after importing SB3, ms": later[0],
        "after importing SB3, MB": later[1] - stock[1],
        "importing SB3, stock, ms": stock[0],
        "importing SB3 after the line, ms": protected[0],
    }
