"""A fork takes no time, so a time limit begins when a worker that starts like one is ready."""

import pytest

from ..support import succeeded

# The worker's import takes longer than each limit, as torch's would.
HEAD = """
import concurrent.futures, multiprocessing as mp, multiprocessing.connection, time, slow
mp.set_start_method("spawn", force=True)
(near, far), queue, event = mp.Pipe(), mp.Queue(), mp.Event()
def start(target): worker = mp.Process(target=target, daemon=True); worker.start(); return worker
"""
SLOW = "import multiprocessing as mp, time\nif mp.current_process().name != 'MainProcess': time.sleep(4)"


def test_each_kind_of_wait(run):
    waits = [
        "(worker := start(int)).join(3); print(worker.exitcode == 0)",
        "start(lambda: far.send(1)); print(near.poll(3))",
        "start(lambda: queue.put(True)); print(queue.get(timeout=3))",
        "start(event.set); print(event.wait(3))",
        "start(lambda: far.send(1)); print(mp.connection.wait([near], 3) == [near])",
        "worker = start(int); print(bool(mp.connection.wait([worker.sentinel], 3)))",
        "with mp.Pool(1) as pool: print(pool.apply_async(bool, [1]).get(3))",
        "with concurrent.futures.ProcessPoolExecutor(1) as pool: print(pool.submit(bool, 1).result(3))",
        "with concurrent.futures.ProcessPoolExecutor(1) as pool:\n"
        "    print(len(concurrent.futures.wait([pool.submit(int)], 3).done) == 1)",
        "with mp.Manager() as manager:\n"
        "    items = manager.Queue(); start(lambda: items.put(True)); print(items.get(timeout=3))",
        "(worker := start(near.recv)).join(0.1); print(worker.is_alive()); worker.terminate()",
    ]
    run.write("slow.py", SLOW)
    scripts = [run.write(f"main{number}.py", HEAD + each) for number, each in enumerate(waits)]
    results = run.together(("-m", "winsafe_mp", "run", each) for each in scripts)
    assert {wait: succeeded(each) for wait, each in zip(waits, results, strict=True)} == dict.fromkeys(
        waits, "True\n"
    )


def test_a_pools_limit_leaves_out_the_replacing_of_workers_and_nothing_else(run):
    pool = "with mp.Pool(1, maxtasksperchild=1) as pool:\n    "
    waits = [
        pool + "print(pool.map_async(abs, [-1, -2], 1).get(3) == [1, 2])",
        pool + "results = pool.imap(bool, [0, 1]); results.next(); print(results.next(3))",
        "with mp.Pool(2, maxtasksperchild=1) as pool:\n"
        "    pool.map_async(time.sleep, [1] * 999, 1); (last := pool.apply_async(int)).wait(1.5)\n"
        "    print(not last.ready())",
        pool + "(many := pool.map_async(abs, range(9999), 1)).wait(0.05); print(not many.ready())",
        # This worker cannot exit, so it is never replaced.
        pool + "pool.apply(lambda: queue.put(bytes(10**6)))\n"
        "    (late := pool.apply_async(int)).wait(1); print(not late.ready())",
        # In these, the other worker is replaced again and again, for longer than the test may take.
        "with mp.Pool(2, maxtasksperchild=1) as pool:\n"
        "    (stuck := pool.map_async(time.sleep, [999, *[0] * 999], 1)).wait(3); print(not stuck.ready())",
        "with mp.Pool(2, maxtasksperchild=1) as pool:\n"
        "    stuck = pool.apply_async(time.sleep, [999]); pool.map_async(abs, range(99), 1)\n"
        "    stuck.wait(3); print(not stuck.ready())",
    ]
    run.write("slow.py", SLOW)
    scripts = [run.write(f"main{number}.py", HEAD + each) for number, each in enumerate(waits)]
    results = run.together(("-m", "winsafe_mp", "run", each) for each in scripts)
    assert [succeeded(each) for each in results] == ["True\n"] * len(waits)


def test_a_managers_limit_is_spent_only_once(run):
    """The Manager's server prints each long limit that it is given."""
    source = """
from multiprocessing.managers import EventProxy, SyncManager
class Never:
    def wait(self, timeout): timeout > 1 and print(timeout); return False
SyncManager.register("Event", Never, EventProxy)
with SyncManager() as manager: never = manager.Event(); start(int); print(never.wait(3))"""
    run.write("slow.py", SLOW)
    assert succeeded(run.protected(run.write("main.py", HEAD + source))) == "3\nFalse\n"


def test_ending_a_worker_that_is_still_starting_is_told_once(run):
    run.write("slow.py", SLOW)
    source = (
        "with mp.Pool(1): pass\nimport sys; print('pool', file=sys.stderr)\n"
        "for _ in 'ab': start(int).terminate()"
    )
    first, second = run.protected(run.write("main.py", HEAD + source)).stderr.splitlines()
    assert first == "pool" and "was ended before it had begun to run" in second


@pytest.mark.parametrize("initializer", ["lambda: 1 / 0", "lambda: next(steps)"])
def test_a_pool_whose_workers_all_fail_as_they_start_gives_the_error(run, initializer):
    run.write("slow.py", "")
    source = f"steps = (each for each in 'ab')\nmp.Pool(2, {initializer}).map_async(abs, [1]).get(50)"
    result = run.protected(run.write("main.py", HEAD + source))
    assert result.returncode == 1 and "as did every other worker of its pool" in result.stderr
