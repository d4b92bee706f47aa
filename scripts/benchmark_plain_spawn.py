"""What `install()` adds to a guarded script that has a def under its guard, and a global that differs."""

import json
import multiprocessing
import statistics
import subprocess
import sys
import time

TABLE = {f"key{number}": [number, number] for number in range(200)}


def plain_spawn():
    runs = {"stock": [], "protected": []}
    for name in [*runs] * (5 if sys.platform == "win32" else 9):
        runs[name].append(json.loads(_output_of(name)))
    return {
        f"{title}, {name}": statistics.median(run[title] for run in each)
        for title in runs["stock"][0]
        for name, each in runs.items()
    }


def _output_of(name):
    """Its stderr has the warning about the global."""
    return subprocess.run([sys.executable, __file__, name], capture_output=True, check=True).stdout


def look_up(number):
    return TABLE["key1"][0]


def seconds_of(action):
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def start_and_join():
    worker = context.Process(target=look_up, args=(0,))
    worker.start()
    worker.join()


if __name__ == "__main__":
    if sys.argv[1] == "protected":
        import winsafe_mp

        winsafe_mp.install()
    context, episodes = multiprocessing.get_context("spawn"), [(each, str(each)) for each in range(10**6)]

    def never_sent():
        return episodes

    start = statistics.median(seconds_of(start_and_join) for _ in range(5))
    TABLE["key199"] = None
    with context.Pool(1) as pool:
        tasks = [seconds_of(lambda: list(pool.imap(look_up, range(1000)))) for _ in range(7)]
    print(json.dumps({"start (ms)": 1000 * start, "task (us)": 1000 * statistics.median(tasks)}))
