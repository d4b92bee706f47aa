"""A certain hang ends, in stock classes too. Any other long wait is reported, and goes on."""

import itertools
import sys
from pathlib import Path

import pytest

from ..support import LIKE_CONDA, METHODS, RUN, interrupted, needs, succeeded, wait_for_line

PROGRAMS = Path(__file__).with_name("programs")
STUCK = PROGRAMS / "stuck.py"
DIED, KILLED = "died True", "died False"
LOCKS = sys.platform != "darwin"
SCENES = {
    "queues": {
        "queue_get": [DIED],
        "simple_queue_get": [DIED],
        "chain_of_queues": [DIED],
        **({"queue_put": [DIED], "queue_join": [DIED]} if LOCKS else {}),
        **({"actors_of_a_killed_learner": [KILLED] * 2} if LOCKS else {}),
    },
    "locks": {"event_wait": [DIED], "lock_acquire": [DIED] * 2, "barrier_among_workers": [DIED] * 2}
    if LOCKS
    else {},
    "exits": {
        "join_before_get": ["[True, True]"],
        "join_while_a_producer_pauses": ["True"],
        **({"join_a_producer_that_has_outlived_another": ["True"]} if LOCKS else {}),
        "join_leaves_another_queue_to_its_consumer": ["True"],
        "join_before_a_consumer_starts": ["True"],
        "join_before_a_last_item_is_put": ["20"],
        "join_and_close_before_a_start": ["started"],
        "manager_at_exit": ["['kept']"],
    },
    "pools": {
        "pool_task": [KILLED, "returned 1", KILLED, "returned 5", "[1, 2]"],
        "pool_after_an_answer": ["[0, 1, 2, 3]", "from 2 workers"],
        "pool_messages": [DIED, "planted bug"],
        "pool_cannot_start": [DIED] * 2,
        "pool_half_a_result": [KILLED],
    },
}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("kind", [kind for kind, scenes in SCENES.items() if scenes])
def test_a_certain_hang_ends(run, method, kind):
    results = run.together((*RUN, STUCK, method, scene) for scene in SCENES[kind])
    for (scene, lines), result in zip(SCENES[kind].items(), results, strict=True):
        assert (result.returncode, result.stdout.splitlines()) == (0, lines), (scene, result.stderr)
        if kind == "exits":
            assert result.stderr == "", scene
        elif DIED in lines and scene != "pool_cannot_start":
            assert result.stderr.count(", in explode\n") == 1, (scene, result.stderr)


@pytest.mark.parametrize("method", METHODS)
def test_a_helper_that_keeps_a_dead_workers_pipe_does_not_hide_the_death(run, method):
    parent = run.start(*RUN, STUCK, method, "pipe_kept_by_a_grandchild")
    assert "died with exit code" in parent.stderr.readline()
    run.kill_survivors()
    run.finish(parent)


@needs("tqdm", "tensorboard", "tensorboardX")
def test_the_threads_of_progress_bars_writers_and_idle_pools_keep_no_wait_alive(run):
    result = run.protected(STUCK, "spawn", "queue_get_beside_helpers")
    threads, ending = result.stdout.splitlines()
    assert (int(threads.split()[0]) >= 7, ending) == (True, DIED), result.stderr


def test_any_other_thread_does_and_is_named_with_the_failure(run):
    parent = run.start(*RUN, STUCK, "spawn", "kept_alive_by_a_thread")
    lines = list(itertools.takewhile(lambda line: "the thread 'watchdog' may" not in line, parent.stderr))
    (run.folder / "reported").touch()
    assert (run.finish(parent).stdout, "".join(lines).count(", in explode\n")) == ("returned None\n", 1)


@pytest.mark.parametrize("method", METHODS)
def test_a_join_before_get_ends_where_locks_are_not_watched(run, method):
    """As on macOS."""
    without_locks = """
        from winsafe_mp._patches import table
        table.PROCESSES = [each for each in table.PROCESSES if each.module != "{}.synchronize"]
    """
    run.at_each_start(without_locks)
    assert succeeded(run.protected(STUCK, method, "join_before_get")) == "[True, True]\n"


@pytest.mark.skipif(sys.platform != "linux", reason="it counts the wake-ups of each thread")
@pytest.mark.parametrize("build", ["", LIKE_CONDA], ids=["this build", "like conda's"])
def test_idle_workers_sleep(run, build):
    run.at_each_start(build)
    assert int(succeeded(run.protected(STUCK, "spawn", "idle_workers")).split()[0]) <= 9


def test_a_broken_executor_ends_with_the_cause(run):
    result = run.protected(STUCK, "spawn", "executor")
    assert "died with exit code 5" in result.stderr.rpartition("BrokenProcessPool")[2], result.stderr


def test_ctrl_c_ends_a_map_quietly(run):
    assert succeeded(interrupted(run, *RUN, PROGRAMS / "interrupted_map.py")) == "interrupted\n"


def reported_lines(run, scene, function):
    """Return stderr as far as the stack that shows `function`, and let the program finish."""
    parent = run.start(*RUN, "--stall-report", "1", STUCK, "spawn", scene)
    lines = []
    while not any(f", in {function}" in line for line in lines):  # The first may find it still starting.
        lines.append(parent.stderr.readline())
        assert lines[-1], lines
    (run.folder / "reported").touch()
    assert run.finish(parent).returncode == 0
    return lines


@pytest.mark.parametrize(
    ("scene", "where", "function"),
    [("stall_in_recv", "on a pipe", "wait_for_simulator"), ("stall_in_join", "in join()", "take_twice")],
)
def test_a_stall_is_reported_with_the_workers_stack(run, scene, where, function):
    lines = reported_lines(run, scene, function)
    assert f" s {where}, and goes on waiting" in lines[0]
    assert "It waits for Worker 'SpawnProcess-1'" in lines[1]


def test_a_stall_in_the_import_of_a_patched_library_shows_no_frame_of_our_hook(run):
    run.write("site-packages/numpy.py", "import time\nwhile True: time.sleep(1)")
    source = """
        import multiprocessing as mp, sys
        def work(link): sys.path.insert(0, "site-packages"); import numpy
        if __name__ == "__main__":
            near, far = mp.Pipe()
            mp.get_context("spawn").Process(target=work, args=(far,)).start()
            near.recv()
    """
    parent = run.start(*RUN, "--stall-report", "1", run.write("main.py", source))
    lines = wait_for_line(run, parent, "It is importing numpy.")
    assert ", in work" in lines[-3], lines


def test_a_stall_on_a_manager_is_reported(run):
    # A Manager that is slow to start earns a report of its own first.
    text = "".join(reported_lines(run, "stall_on_a_manager", "wait_for_simulator"))
    _, found, report = text.partition(" s on a Manager, and goes on waiting")
    assert found and "It waits for Worker 'SpawnProcess-2'" in report, text


def test_busy_and_idle_workers_are_no_stall(run):
    assert succeeded(run.protected("--stall-report", "1", STUCK, "spawn", "no_stall")) == ""
