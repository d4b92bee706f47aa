"""However the parent ends, it says one thing at most and leaves nothing running."""

from pathlib import Path

import psutil
import pytest

from ..support import METHODS, RUN, SHARED_PROGRAMS, interrupted, needs, needs_dill, succeeded

PROGRAMS = Path(__file__).with_name("programs")
TRAINER = (SHARED_PROGRAMS / "trainer.py", "multiprocessing")


def test_without_protection_del_ends_a_good_run_with_an_error(run):
    assert "Exception ignored" in run(*TRAINER, "spawn", "works", "del", "ack").stderr


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("flags", [["del"], ["del", "ack"], ["non-daemon"]], ids=str)
def test_a_script_that_just_ends_is_quiet(run, method, flags):
    assert succeeded(run.protected(*TRAINER, method, "works", *flags)) == "finished\n"
    assert run.leftovers() == []


@needs_dill
def test_a_del_that_runs_after_modules_are_wiped_is_quiet(run):
    # dill, like torch, keeps `__main__` alive until the very end.
    assert (
        succeeded(run.protected(TRAINER[0], "multiprocess", "spawn", "works", "del", "ack")) == "finished\n"
    )


@pytest.mark.parametrize("flags", [["del"], ["non-daemon"]], ids=str)
def test_the_parents_own_error_is_the_last_word(run, flags):
    result = run.protected(*TRAINER, "spawn", "parent fails", *flags)
    assert result.returncode == 1
    assert result.stderr.count("Traceback") == 1
    assert result.stderr.endswith("ZeroDivisionError: the trainer's own bug\n")


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("flags", [["del"], ["catch"]], ids=str)
def test_ctrl_c_gives_one_interrupt_and_workers_clean_up(run, method, flags):
    result = interrupted(run, *RUN, *TRAINER, method, "waits", *flags)
    assert result.stderr.count("Traceback") == (0 if "catch" in flags else 1), result.stderr
    assert result.stderr.splitlines()[-1:] == ([] if "catch" in flags else ["KeyboardInterrupt"])
    assert len(list(run.folder.glob("cleaned-*"))) == 3


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("flags", [[], ["thread"]], ids=str)
def test_daemon_workers_die_with_a_killed_parent(run, method, flags):
    # Only the kernel can end a worker that holds the GIL, and it cannot watch for a fork server's.
    kernel_watches = psutil.WINDOWS or (psutil.LINUX and method != "forkserver")
    parent = run.start(*RUN, *TRAINER, method, "hogs" if kernel_watches else "waits", "keep-ends", *flags)
    pid = int(parent.stdout.readline().split()[1])
    assert len(run.survivors()) >= 4
    psutil.Process(pid).kill()
    run.finish(parent)
    assert [name for name in run.leftovers() if not name.startswith("pymp-")] == []  # The fork server's.


@needs("gymnasium")
@pytest.mark.parametrize("method", METHODS)
def test_daemon_workers_get_time_to_finish_a_write_and_end_quietly(run, method):
    quiet = {"PYTHONWARNINGS": "ignore:resource_tracker"}  # It names the locks of a killed program.
    parent = run.start(*RUN, PROGRAMS / "orphans.py", method, env=quiet)
    psutil.Process(int(parent.stdout.readline())).kill()
    assert run.finish(parent).stderr == ""
    written = {each.name: each.read_text() for each in run.folder.glob("*.txt")}
    assert written == dict.fromkeys(["process.txt", "pool.txt", "env.txt"], "begun, finished")


def test_other_processes_outlive_a_killed_parent(run):
    run.copy(PROGRAMS / "outlive_the_parent.py")
    started = run.start("script.py")
    parent, daemon, *others = (psutil.Process(int(pid)) for pid in started.stdout.readline().split())
    parent.kill()
    while daemon in run.survivors():
        psutil.wait_procs([daemon], timeout=0.05)
    assert set(others) <= set(run.survivors())
    run.kill_survivors()
    run.finish(started)


@pytest.mark.parametrize("method", METHODS)
def test_a_logger_that_is_never_closed_loses_nothing_and_is_quiet(run, method):
    run.copy(PROGRAMS / "unclosed_logger.py")
    assert succeeded(run.protected("script.py", method)) == "[50, 50] [0, 0]\n"


@needs("tensorboardX")
def test_tensorboardx_loses_nothing_and_is_quiet(run):
    run.copy(PROGRAMS / "unclosed_tensorboardx.py")
    assert succeeded(run.protected("script.py")) == "30\n"


def test_a_queues_reader_thread_is_quiet_at_exit(run):
    assert succeeded(run(PROGRAMS / "reader_thread_at_exit.py")) == "0\n"


@pytest.mark.parametrize("putter", ["parent", "child"])
def test_items_that_nobody_will_read_do_not_block_the_exit(run, putter):
    result = run(PROGRAMS / "unread_items.py", putter)
    assert result.returncode == 0
    assert "3 item(s) put on a queue were never delivered" in result.stderr
