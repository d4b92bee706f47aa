"""What protection costs when nothing goes wrong."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack

from benchmark_timing import fresh, inner_command, take_turns


def echo(link):
    for message in iter(link.recv, None):
        link.send(message)


def overhead():
    code = "import multiprocessing; from time import perf_counter as now; t = now(); "
    code += "import winsafe_mp; print(now() - t)"
    imports = [float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(9)]
    return {"import, ms": 1000 * statistics.median(imports), **fresh(inner_overhead)}


def inner_pipe(protected):
    """Time round trips whenever stdin asks, in a process that has only the one kind of pipe."""
    import multiprocessing

    if protected == "yes":
        import winsafe_mp

        winsafe_mp.install()
    near, far = multiprocessing.Pipe()
    multiprocessing.get_context("spawn").Process(target=echo, args=(far,)).start()
    for _ in sys.stdin:
        started = time.perf_counter()
        for _ in range(200):
            near.send(("step", 1))
            near.recv()
        print(time.perf_counter() - started, flush=True)
    near.send(None)


def pipe_ratio():
    # Several pairs of each kind, because a pair's speed depends on the cores that it lands on.
    times = {"yes": [], "no": []}
    with ExitStack() as stack:
        command, pipes = inner_command(inner_pipe), {"stdin": -1, "stdout": -1}
        pairs = [
            (kind, stack.enter_context(subprocess.Popen([*command, kind], **pipes))) for kind in [*times] * 4
        ]
        for kind, pair in pairs * 60:
            os.write(pair.stdin.fileno(), b"\n")
            times[kind].append(float(pair.stdout.readline()))
        for _, pair in pairs:
            pair.communicate()
    return statistics.median(times["yes"]) / statistics.median(times["no"])


def inner_overhead():
    def bare_write():
        with stock_open(temp := f"{path}.{os.getpid()}.tmp", "wb") as file:
            file.write(data)
        stock_replace(temp, path)

    def atomic_write():
        with winsafe_mp.atomic_write(path, "wb", best_effort=True) as file:
            file.write(data)

    def ratio(stock, ours):
        rates = take_turns({"stock": stock, "ours": ours}, rounds=101, seconds=0.03)
        return rates["stock"] / rates["ours"]

    stock_open, stock_replace = open, os.replace
    import winsafe_mp

    with tempfile.TemporaryDirectory() as folder:
        path, data = os.path.join(folder, "frame.jpg"), os.urandom(20_000)
        results = {"droppable write, times bare": ratio(bare_write, atomic_write)}
        winsafe_mp.install()
        results["open(), times stock"] = ratio(
            lambda: stock_open(path, "rb").close(), lambda: open(path, "rb").close()
        )
    results["pipe round trip, times stock"] = pipe_ratio()
    return results
