"""What the plain line adds to the start of a spawned worker that imports NumPy.

Two programs, one with the line and one without, take turns to start a worker and to join it.
"""

import multiprocessing
import sys
import time


def plain_line():
    import statistics
    import subprocess
    from contextlib import ExitStack

    def ask(program, what):
        print(what, file=program.stdin, flush=True)
        return float(program.stdout.readline())

    with ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        stock, ours = (
            stack.enter_context(subprocess.Popen([sys.executable, __file__, name], **pipes))
            for name in ("stock", "protected")
        )
        rounds = [(ask(stock, "start"), ask(ours, "start")) for _ in range(62)][1:]
        return {
            "start (ms), stock": 1000 * statistics.median(each for each, _ in rounds),
            "start (ms), protected": 1000 * statistics.median(each for _, each in rounds),
            "start, times stock": statistics.median(second / first for first, second in rounds),
            "our lines in a worker with a pipe": ask(ours, "pipe"),
            "our lines in a pool's worker": ask(ours, "pool"),
        }


def work():
    import numpy  # noqa: F401


def lines():
    total = 0
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "winsafe_mp":
            with open(module.__file__, "rb") as file:
                total += file.read().count(b"\n")
    return total


def send_lines(pipe):
    pipe.send(lines())


def measure(what):
    context, started = multiprocessing.get_context("spawn"), time.perf_counter()
    if what == "pool":
        with context.Pool(1) as pool:
            return max(pool.apply(lines) for _ in range(2))
    near, far = context.Pipe() if what == "pipe" else (None, None)
    worker = context.Process(target=send_lines, args=(far,)) if far else context.Process(target=work)
    worker.start()
    worker.join()
    return near.recv() if near else time.perf_counter() - started


if sys.argv[1:] == ["protected"]:
    import winsafe_mp

    winsafe_mp.install()

if __name__ == "__main__":
    for line in sys.stdin:
        print(measure(line.strip()), flush=True)
