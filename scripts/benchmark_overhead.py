"""What protection costs when nothing goes wrong."""

import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack

from benchmark_timing import inner_command

KINDS = {"pipe": "pipe round trip", "queue": "queue round trip", "stream": "queue put and get in a stream"}


def overhead():
    batches = range(3 if sys.platform == "win32" else 9)  # One batch's ratio for a stream moves by a fifth.
    return {
        f"{title}, times stock": statistics.median(ratio(kind) for _ in batches)
        for kind, title in KINDS.items()
    }


def methods(kind, inward, outward):
    return (inward.recv, inward.send) if kind == "pipe" else (inward.get, outward.put)


def echo(*ends):
    receive, send = methods(*ends)
    for message in iter(receive, None):
        send(message)


def inner_messages(kind, protected):
    """Time messages whenever stdin asks, in a process that has only the one kind of pipe."""
    if protected == "yes":
        import winsafe_mp

        winsafe_mp.install()
    context = multiprocessing.get_context("spawn")
    near, far = context.Pipe() if kind == "pipe" else (context.Queue(), context.Queue())
    context.Process(target=echo, args=(kind, far, near)).start()
    receive, send = methods(kind, near, far)
    at_once = 50 if kind == "stream" else 1
    for _ in sys.stdin:
        started = time.perf_counter()
        for _ in range(100 // at_once):
            for _ in range(at_once):
                send(("step", 1))
            for _ in range(at_once):
                receive()
        print(time.perf_counter() - started, flush=True)
    send(None)


def ratio(kind):
    # Several pairs of each, because a pair's speed depends on the cores that it lands on.
    times = {"yes": [], "no": []}
    with ExitStack() as stack:
        command, pipes = [*inner_command(inner_messages), kind], {"stdin": -1, "stdout": -1}
        pairs = [
            (each, stack.enter_context(subprocess.Popen([*command, each], **pipes))) for each in [*times] * 4
        ]
        for protected, pair in pairs * (15 if sys.platform == "win32" else 60):
            os.write(pair.stdin.fileno(), b"\n")
            times[protected].append(float(pair.stdout.readline()))
        for _, pair in pairs:
            pair.communicate()
    return statistics.median(times["yes"]) / statistics.median(times["no"])
