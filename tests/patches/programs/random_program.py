"""A random program of processes, threads, pipes and queues: random_program.py METHOD SEED FOLDER.

Its messages are put in one order, and each actor does its part in that order. So it cannot deadlock, though
at times every actor but one is blocked, and some workers have failed.
"""

import multiprocessing
import os
import random
import sys
import threading
import time


def channel(context, kind):
    """Return what the sender and the receiver each hold."""
    if kind in ("duplex", "simplex"):
        return context.Pipe(kind == "duplex")[::-1]
    return (getattr(context, kind)(),) * 2


def act(name, steps, folder):
    total = name
    for verb, end, argument in steps:
        if verb == "pause":
            time.sleep(argument)
        elif verb == "send":
            (getattr(end, "put", None) or end.send)((total, bytes(argument)))
        elif verb == "receive":
            value, padding = (getattr(end, "get", None) or end.recv)()
            total = (total * 31 + value + len(padding)) % 1_000_003
        elif verb == "release":
            end.release()
        else:
            end.acquire()
    with open(os.path.join(folder, str(name)), "w") as file:
        file.write(str(total))


def host(actors, folder, code):
    """Run some actors, each in a thread: the first in this one."""
    threads = [
        threading.Thread(target=act, args=(*each, folder), daemon=each[0] % 2 == 0) for each in actors[1:]
    ]
    for thread in threads:
        thread.start()
    act(*actors[0], folder)
    for thread in threads:
        thread.join()
    if code:
        sys.exit(code)


def main(context, rng, folder):
    actors = [(name, []) for name in range(6)]
    pauses, kept = rng.sample(range(4, 14), 2), []
    for number in range(14):
        (_, sender), (_, receiver) = rng.sample(actors[: 6 - number // 5], 2)  # Some finish early.
        kind = rng.choice(["duplex", "simplex", "Queue", "SimpleQueue", "JoinableQueue", "Semaphore"])
        out, into = (context.Semaphore(0),) * 2 if kind == "Semaphore" else channel(context, kind)
        kept += [out, into]
        if number in pauses:
            sender.append(("pause", None, 3.5))
        sender.append(("release" if kind == "Semaphore" else "send", out, rng.choice([0, 5000, 300_000])))
        receiver.append(("acquire" if kind == "Semaphore" else "receive", into, None))
    rng.shuffle(actors)
    cuts = sorted(rng.sample(range(1, 6), 3))
    mine, *theirs = (actors[start:stop] for start, stop in zip([0, *cuts], [*cuts, 6], strict=True))
    workers = [context.Process(target=host, args=(each, folder, rng.choice([0, 3, 3]))) for each in theirs]
    for worker in workers:
        worker.start()
    host(mine, folder, 0)
    if rng.random() < 0.6:
        for worker in workers:
            worker.join()
        print([worker.exitcode for worker in workers])
    return kept


if __name__ == "__main__":
    os.mkdir(sys.argv[3])
    ends = main(multiprocessing.get_context(sys.argv[1]), random.Random(int(sys.argv[2])), sys.argv[3])
