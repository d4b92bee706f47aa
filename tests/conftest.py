import logging
import multiprocessing
import signal

import psutil
import pytest

from winsafe_mp import rmtree, shutdown

from .support import WINDOWS, WINE, Runner

if not WINDOWS:
    import resource

    # macOS allows 256 descriptors by default, and some tests open more pipes than that.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < 2048:
        resource.setrlimit(resource.RLIMIT_NOFILE, (2048 if hard < 0 else min(2048, hard), hard))

    # `nohup`, or a shell's `&`, starts the tests with these ignored, and their programs would inherit that.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)


# A process takes Wine ten times as long to start as Linux. There, a test whose id has one of these is slow.
SLOW_UNDER_WINE = (
    "test_docs.py::test_an_example_runs",
    "test_docs.py::test_the_ci_page",
    "test_libraries.py::test_every_row_fits",
    "stock_results_and_no_warning[stable_baselines3]",
    "stock_results_and_no_warning[torch]",
    "test_long_runs.py::test_a_model_is_rescued",
    "test_long_runs.py::test_a_signal_that",
    "test_patch.py::test_a_patched_program",
    "test_run.py::test_a_copy_that_is_not_installed",
    "test_run.py::test_run_is_like_python",
    "test_stock_libraries.py",
    "start/test_stock_way.py::test_arguments_with_tensors",
    "reads_no_memory_that_is_gone[torch]",
    "commands/test_check.py",
    "files/test_atomic.py::test_tables_and_archives",
    "files/test_atomic.py::test_torch_and_sb3",
    "files/test_locks.py::test_append_from_16",
    "check/test_check_factory.py::test_a_fault_in",
    "check/test_check_factory.py::test_a_script_with",
    "check/test_check_factory.py::test_an_id_registered",
    "check/test_check_factory.py::test_the_command",
    "test_each_fault_gives_one_error[explicit",
    "test_each_fault_gives_one_error[install-spawn-message",
    "test_each_fault_gives_one_error[install-spawn-unpickle",
    "watch/test_hangs.py::test_busy_and_idle",
    "test_a_program_that_only_looks_stuck_is_left_alone[spawn-7",
    "patches/test_no_harm.py::test_random_programs",
    "start/test_like_fork.py::test_a_data_loader",
    "start/test_like_fork.py::test_a_trainer",
    "start/test_like_fork.py::test_in_a_jupyter",
    "vector/test_script.py",
    "vector/test_env_pool.py::test_no_guard",
    "vector/test_env_pool.py::test_restarts_truncate",
    "vector/test_env_pool.py::test_the_script_is_imported",
    "vector/test_fast_envs.py",
    "vector/test_gymnasium.py::test_the_other_autoreset",
    "vector/test_random_calls.py",
    "vector/test_restarts.py",
    "vector/test_sb3.py",
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if WINE and any(part in item.nodeid for part in SLOW_UNDER_WINE):
            item.add_marker(pytest.mark.slow)


@pytest.fixture
def run(tmp_path):
    runner = Runner(tmp_path)
    yield runner
    for process in runner.survivors():
        try:
            process.kill()
        except psutil.NoSuchProcess:
            continue
    rmtree(runner.temp)


@pytest.fixture(autouse=True)
def no_process_is_left():
    yield
    left = multiprocessing.active_children()
    shutdown(left, timeout=0)
    assert left == []


@pytest.fixture
def on_retry():
    """Call a function at the first retry, which orders a release after a failed try without any sleep."""
    logger, actions = logging.getLogger("winsafe_mp"), []

    class Trigger(logging.Handler):
        def emit(self, record):
            if "retrying" in record.getMessage() and actions:
                actions.pop()()

    handler, level = Trigger(), logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    yield actions.append
    logger.removeHandler(handler)
    logger.setLevel(level)
    assert not actions, "nothing was retried"
