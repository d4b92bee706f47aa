"""A start that stock can do is the stock start. What its worker lacks is sent once a message names it."""

import json
from pathlib import Path

import pytest

from ..support import LIKE_CONDA, METHODS, linux_only, needs, needs_dill, succeeded, windows_only

PROGRAMS = Path(__file__).with_name("programs")


def test_the_pickle_and_the_handles_are_the_stock_ones(run):
    stock, ours = (
        [json.loads(line) for line in succeeded(how(PROGRAMS / "stock_start.py")).splitlines()]
        for how in (run, run.protected)
    )
    assert ours[1] == {"is_stock": True, "head_is_small": True, **stock[1]}
    more = {kind: count - stock[0].get(kind, 0) for kind, count in ours[0].items()}
    assert more.pop("file") == 1  # Its crash report.
    assert more.pop("pipe") in (0, 2)  # On Linux, the one on which its background thread is woken.
    assert not any(more.values())


@needs("torch")
def test_arguments_with_tensors_are_pickled_once_and_shared_only_by_the_stock_way(run):
    assert succeeded(run.protected(PROGRAMS / "tensor_arguments.py")) == "1 1.0 True\n1 0.0 False\n"


LACKING = """\
1225 50 True
(0.5, "the initializer's", 0.13436424411240122, 0.417022004702574) ([1], 2)
None from a lambda
True
gamma 0.5 sent
"""


@pytest.mark.parametrize("method", METHODS)
def test_a_message_brings_a_definition_under_the_guard_as_a_fork_has_it(run, method):
    how = run if method == "fork" else run.protected
    source = (PROGRAMS / "lacking.py").read_text()
    if method == "fork":  # The stock pool cannot send a lambda.
        source = source.replace("pool.apply(lambda: results.put(", "(results.put(")
    assert succeeded(how(run.write("main.py", source), method)) == LACKING


@pytest.mark.parametrize("method", METHODS)
def test_a_task_has_the_globals_of_the_call_that_submits_it(run, method):
    how = run if method == "fork" else run.protected
    assert succeeded(how(PROGRAMS / "runs_on.py", method)) == "[(0.0, 5.0, 0.5)] True\n" * 5


def test_a_message_brings_a_definition_of_a_package_that_is_run_by_name(run):
    run.write("package/__init__.py", "")
    run.write("package/settings.py", "import numpy as np\nRATE = 1\ndef set_up(): np.random.seed(1)")
    run.copy(PROGRAMS / "package_main.py", "package/__main__.py")
    assert succeeded(run.protected("-m", "package")) == "2 0.417022004702574 raise 1\n"


def test_a_large_global_that_changed_is_named_and_a_late_definition_is_refused(run):
    result = run.protected(PROGRAMS / "changed_and_late.py")
    assert result.stdout == "False [[1], [2]]\n"
    assert "'table'" in result.stderr.splitlines()[0] and "Define it before the pool" in result.stderr


@pytest.mark.parametrize("method", METHODS)
def test_a_pipe_that_a_task_names_ends_with_the_pool_and_a_callback_keeps_none_open(run, method):
    how = run if method == "fork" else run.protected
    expected = "[0, 1, 2, 3]\nthe end\nthe end\ncalled\nthe end\n"
    assert succeeded(how(PROGRAMS / "pipes_of_tasks.py", method)) == expected


@needs_dill
def test_dill_in_a_notebook_is_a_plain_spawn_whose_functions_get_their_globals(run):
    run.write("dice.py", "import random\nRNG = random.Random()\ndef roll(_): return RNG.random()")
    assert succeeded(run("-c", (PROGRAMS / "dill_cell.py").read_text())) == "2 [6]\n"


def test_a_script_in_doubt_gets_the_stock_start_and_a_prompt_error_that_names_the_flag(run):
    source = """
        import multiprocessing as mp, os
        if os.path.exists(__file__):
            with mp.get_context("spawn").Pool(1) as pool:
                print(pool.apply(str, ["worker"]))
    """
    script = run.write("main.py", source)
    errors = run.protected("--stall-report", "9999", script).stderr
    assert errors.count("--like-fork") == 1 and "WorkerDied" in errors
    assert succeeded(run.protected("--like-fork", script)) == "worker\n"


@pytest.mark.parametrize("caught", ["Exception", "RuntimeError"])
def test_a_script_that_hides_the_lack_of_a_guard_by_chance_is_told_once(run, caught):
    source = f"""
        import multiprocessing as mp
        try:
            (worker := mp.get_context("spawn").Process(target=int)).start()
            worker.join()
        except {caught}:
            print("caught" if "" is "" else "")
    """
    result = run.protected(run.write("main.py", source))
    assert (result.stdout, result.stderr.count("--like-fork")) == ("caught\n", caught == "Exception")
    assert result.stderr.count("SyntaxWarning") == run("main.py").stderr.count("SyntaxWarning")


@windows_only
def test_a_caller_that_handles_the_lack_of_fork_gets_the_stock_error(run):
    script = PROGRAMS / "handles_no_fork.py"
    assert succeeded(run.protected(script)).splitlines() == ["its own way", *["ForkContext"] * 3, "True"]
    assert succeeded(run.protected("--like-fork", script)).splitlines() == ["ForkContext"] * 7


@pytest.mark.parametrize("library", ["numpy", pytest.param("torch", marks=needs("torch"))])
def test_the_comparison_of_globals_reads_no_memory_that_is_gone(run, library):
    assert succeeded(run.protected(PROGRAMS / "freed_memory.py", library)) == "fine\n"


def test_globals_are_compared_once_for_each_function(run):
    result = run.protected(PROGRAMS / "counts_comparisons.py")
    assert result.stdout == "1 2\n1 2\n"
    assert (result.stderr.count("'FIRST'"), result.stderr.count("'SECOND'")) == (1, 1)


def test_a_worker_loads_at_most_5000_of_our_lines(run):
    counts = [int(each) for each in succeeded(run(PROGRAMS / "lines_loaded.py")).split()]
    assert len(counts) == 3
    assert all(1000 < each <= 5000 for each in counts), counts


@linux_only
@pytest.mark.parametrize(
    ("build", "daemon"), [("", True), (LIKE_CONDA, False)], ids=["daemon", "like conda's"]
)
def test_a_forked_worker_imports_no_module_that_another_thread_may_have_locked(run, build, daemon):
    source = f"""
        import multiprocessing, os, sys
        inherited = set()
        os.register_at_fork(before=lambda: inherited.update(sys.modules))
        def work():
            print([each for each in sys.modules.keys() - inherited if not each.startswith("winsafe_mp")])
        worker = multiprocessing.get_context("fork").Process(target=work, daemon={daemon})
        worker.start()
        worker.join()
    """
    run.at_each_start(build)
    assert succeeded(run.protected(run.write("main.py", source))) == "[]\n"


@linux_only
@pytest.mark.parametrize("error", ["ImportError", "RuntimeError"])
@pytest.mark.parametrize("forbidden", ["ctypes.", "ctypes.dlsym"])
def test_a_forked_daemon_runs_where_ctypes_is_missing_or_forbidden(run, forbidden, error):
    source = f"""
        import multiprocessing, sys
        def forbid(event, arguments):
            if event.startswith({forbidden!r}):
                raise {error}
        sys.addaudithook(forbid)
        worker = multiprocessing.get_context("fork").Process(target=int, daemon=True)
        worker.start()
        worker.join()
        print(worker.exitcode)
    """
    run.at_each_start(LIKE_CONDA)
    assert succeeded(run.protected(run.write("main.py", source))) == "0\n"


@linux_only
def test_daemons_have_a_death_signal_once_the_parent_has_loaded_the_c_library(run):
    source = """
        import ctypes, multiprocessing, sys
        def forbid(event, arguments):
            if event == "ctypes.dlopen" and is_failing:
                raise OSError("too many open files")
        def print_whether_it_has_one():
            number = ctypes.c_int()
            libc.prctl(2, ctypes.byref(number), 0, 0, 0)  # PR_GET_PDEATHSIG
            print(bool(number))
        libc = ctypes.CDLL(None)
        sys.addaudithook(forbid)
        for is_failing in (True, False, True):
            worker = multiprocessing.get_context("fork").Process(target=print_whether_it_has_one, daemon=True)
            worker.start()
            worker.join()
    """
    assert succeeded(run.protected(run.write("main.py", source))) == "False\nTrue\nTrue\n"
