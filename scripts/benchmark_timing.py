"""How the benchmark's parts take their times."""

import json
import statistics
import subprocess
import sys
import time
from pathlib import Path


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


def inner_command(function, *arguments):
    """Return a command that calls a function of the benchmark in a new interpreter."""
    module = Path(function.__code__.co_filename).stem
    script = Path(__file__).with_name("benchmark.py")
    return [sys.executable, str(script), "--inner", module, function.__name__, *map(str, arguments)]


def fresh(function, *arguments):
    """Call `function` in a new interpreter, and return what it measured."""
    return json.loads(subprocess.check_output(inner_command(function, *arguments)).splitlines()[-1])
