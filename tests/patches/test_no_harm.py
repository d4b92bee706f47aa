"""A program that works without the library gives the same results with it. The stock run is the oracle."""

import sys
from pathlib import Path

import pytest

from ..support import METHODS, RUN, WINDOWS, needs, posix_only, succeeded
from .programs import healthy
from .programs.patchers import PATCHERS

PROGRAMS = Path(__file__).with_name("programs")
STOCK_AND_OURS = ((), RUN)


def scenes(method):
    kinds = ["a_", "the_", "workers_", *["posix_"] * (not WINDOWS), *["fork_"] * (method == "fork")]
    return [name for name in vars(healthy) if name.startswith(tuple(kinds))]


def batches():
    for method in METHODS:
        is_rare = method == "forkserver" and sys.version_info < (3, 14)  # From then on it is Linux's default.
        for first in range(0, len(scenes(method)), 7):
            names = scenes(method)[first : first + 7]
            yield pytest.param(method, names, id=f"{method}-{first}", marks=[pytest.mark.slow] * is_rare)


@pytest.mark.parametrize(("method", "names"), list(batches()))
def test_a_program_that_only_looks_stuck_is_left_alone(run, method, names):
    commands = [(*how, PROGRAMS / "healthy.py", method, name) for name in names for how in STOCK_AND_OURS]
    results = run.together(commands)
    for name, stock, ours in zip(names, results[::2], results[1::2], strict=True):
        assert succeeded(stock) != "", name
        assert (ours.returncode, ours.stdout) == (0, stock.stdout), (name, ours.stderr)
        assert ours.stderr == "" or "died" in ours.stderr, name  # A death that the program outlives is told.
        assert "WorkerDied" not in ours.stderr, name


@pytest.mark.parametrize("method", METHODS)
def test_random_programs_give_the_same_output(run, method):
    first = 10 * METHODS.index(method)
    seeds = range(first, first + (3 if WINDOWS else 6))
    results = run.together(
        (*how, PROGRAMS / "random_program.py", method, seed, f"{seed}-{len(how)}")
        for seed in seeds
        for how in STOCK_AND_OURS
    )
    for seed, stock, ours in zip(seeds, results[::2], results[1::2], strict=True):
        assert (ours.returncode, ours.stdout) == (0, succeeded(stock)), (seed, ours.stderr)
        assert ours.stderr == "" or "SystemExit: 3" in ours.stderr, seed
        folders = [run.folder / f"{seed}-{len(how)}" for how in STOCK_AND_OURS]
        theirs, mine = ({each.name: each.read_text() for each in folder.iterdir()} for folder in folders)
        assert (len(mine), mine) == (6, theirs), seed


def test_a_map_has_the_chunks_of_the_full_pool_while_its_workers_are_replaced(run):
    output = succeeded(run.protected(PROGRAMS / "map_during_a_restart.py"))
    assert output == "[1, 2, 0] [[1], [1, 2, 4, 8, 16], []]\n"


@posix_only
def test_a_dropped_pool_gives_its_descriptors_back_at_once(run):
    assert succeeded(run.protected(PROGRAMS / "dropped_pools.py")) == "0\n"


@posix_only  # Wine lacks a socket call that trio needs.
@needs("trio")
def test_trio_runs_in_a_worker(run):
    source = """
        import multiprocessing, trio
        def work(): trio.run(trio.sleep, 0); print("ran")
        if __name__ == "__main__": multiprocessing.Process(target=work).start()
    """
    assert succeeded(run.protected(run.write("script.py", source))) == "ran\n"


@posix_only
def test_a_fork_finds_no_thread_of_ours(run):
    assert succeeded(run(PROGRAMS / "threads_at_a_fork.py")) == "[1, 1, 1]\n"


# Beside other patchers


@pytest.mark.parametrize("patcher", PATCHERS)
def test_another_patcher_changes_nothing(run, patcher):
    result = run(PROGRAMS / "patched_pipe.py", patcher)
    assert result.stdout == "sent\n", result.stderr
    assert "WorkerDied" in result.stderr
    assert result.stderr.count(", in work") == 1, result.stderr


@needs("gymnasium")
@pytest.mark.parametrize("name", ["a Popen subclass", *["a venv's launcher"] * WINDOWS])
def test_vector_envs_work_beside_another_patcher(run, name):
    assert succeeded(run(PROGRAMS / "patched_vector_env.py", name)) == "(1, 4)\n"


@needs("coverage")
@pytest.mark.parametrize("method", METHODS)
def test_the_exit_order_holds_under_coverage(run, method):
    run.write(".coveragerc", "[run]\nconcurrency = multiprocessing,thread\nsource = .\n")
    result = run("-m", "coverage", "run", run.copy(PROGRAMS / "queue_in_an_exit_hook.py").name, method)
    assert result.stdout == "early late\n", result.stderr


def test_the_background_thread_never_waits_for_the_thread_that_starts_it(run):
    """That one may be forking again already, and so be waiting for the background thread to stop."""
    assert succeeded(run(PROGRAMS / "slow_thread_start.py")) == "True\n"
