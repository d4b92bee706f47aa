"""Unmodified programs on stock processes and pipes, under `winsafe-mp run`."""

import os
import time
from pathlib import Path

import pytest

import winsafe_mp

from ..support import METHODS, SHARED_PROGRAMS, needs, needs_dill, posix_only, succeeded

PROGRAMS = Path(__file__).with_name("programs")

TRAINER = SHARED_PROGRAMS / "trainer.py"
PACKAGES = [
    *(("multiprocessing", method) for method in METHODS),
    *(pytest.param("multiprocess", method, marks=needs_dill) for method in METHODS),
]


def test_without_protection_the_real_error_is_missing_from_the_parents(run):
    result = run(TRAINER, "multiprocessing", "spawn", "one fails")
    assert result.stderr.splitlines()[-1].startswith(("EOFError", "ConnectionResetError", "BrokenPipeError"))


@pytest.mark.parametrize(
    ("package", "method"),
    [*PACKAGES, pytest.param("torch.multiprocessing", "spawn", marks=[needs("torch"), pytest.mark.slow])],
)
def test_a_workers_bug_is_the_parents_one_error(run, package, method):
    result = run.protected(TRAINER, package, method, "one fails", "del")
    assert result.returncode == 1
    before, found, after = result.stderr.partition("winsafe_mp.WorkerDied: Worker 'rank-1'")
    assert found, result.stderr
    assert "exit code 1" in after
    assert "in explode" in after
    assert "in explode" not in before
    assert result.stderr.count("Traceback (most") == 2  # The parent's, and the worker's inside it.
    assert result.stderr.endswith("LookupError: no level in 1\n")


@posix_only
def test_a_forked_sibling_that_is_busy_for_a_moment_does_not_split_the_error(run):
    printed = run.protected(PROGRAMS / "busy_sibling.py").stderr
    assert printed.startswith("Traceback") and printed.endswith("ZeroDivisionError: division by zero\n")


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("flags", [[], ["keep-ends"], ["catch"], ["non-daemon"]], ids=str)
def test_one_bug_in_every_worker_is_shown_once(run, method, flags):
    result = run.protected(TRAINER, "multiprocessing", method, "all fail", *flags)
    assert result.returncode == (0 if "catch" in flags else 1)
    assert result.stderr.count("in explode") == 1, result.stderr


def test_a_close_that_waits_for_a_lost_reply_does_not_hang(run):
    result = run.protected(TRAINER, "multiprocessing", "spawn", "one fails", "finally")
    assert result.returncode == 1
    assert result.stderr.count("in explode") == 1, result.stderr


def test_an_error_while_cleaning_up_does_not_hide_the_first(run):
    result = run(PROGRAMS / "error_in_clean_up.py")
    assert result.stderr.count("Traceback") == 2
    assert result.stderr.index("KeyError: 'the first error'") < result.stderr.index("WorkerDied")


def test_a_start_outside_the_guard_that_workers_meet_is_told_once(run):
    result = run(PROGRAMS / "start_after_the_guard.py")
    assert result.stdout == "[1, 1, 1, 1]\n"
    assert result.stderr.count('if __name__ == "__main__":') == 1, result.stderr


def test_a_worker_that_nobody_listens_to_prints_for_itself(run):
    result = run(PROGRAMS / "nobody_listens.py")
    assert result.stderr.count(", in work") == 2, result.stderr
    assert result.stderr.endswith("KeyError: 'second'\nIts traceback is printed above.\n")


@pytest.mark.parametrize("method", METHODS)
def test_names_imported_earlier_and_grandchildren_are_covered(run, method):
    result = run(PROGRAMS / "grandchild_fails.py", method)
    assert result.stderr.count(", in leaf") == 1, result.stderr
    assert "winsafe_mp.WorkerDied: Worker 'Process-1'" in result.stderr
    assert "winsafe_mp.WorkerDied: Worker 'Process-1:1'" in result.stderr


@pytest.mark.parametrize("method", METHODS)
def test_what_worked_before_works_the_same(run, method):
    result = run(PROGRAMS / "works_as_before.py", method)
    assert (result.returncode, result.stdout) == (0, "same\n"), result.stderr
    assert result.stderr.count("died with") == 2
    assert result.stderr.count("the wait for a queue goes on") <= 1


@pytest.mark.parametrize("duplex", [True, False])
def test_a_send_to_a_dead_worker_does_not_block(run, duplex):
    result = run(PROGRAMS / "send_to_the_dead.py", duplex)
    assert "WorkerDied" in result.stderr
    assert "exit code 4" in result.stderr


def test_a_clean_exit_that_leaves_no_eof_is_still_noticed(run):
    result = run(PROGRAMS / "clean_exit_without_eof.py")
    assert result.stderr.splitlines()[-1].startswith("EOFError: Worker 'SpawnProcess-1'")


@pytest.mark.parametrize("encoding", ["cp1252", "gbk", "ascii"])
def test_messages_survive_a_strict_console_of_any_encoding(run, encoding):
    result = run(PROGRAMS / "strict_console.py", encoding, encoding=encoding)
    assert result.returncode == 0, result.stderr
    text = "管道已结束 la canalización \U0001f3ae".encode(encoding, "backslashreplace").decode(encoding)
    assert text in result.stderr


@posix_only
def test_a_pipes_descriptor_still_blocks_for_whoever_takes_it():
    near, far = winsafe_mp.Pipe()
    worker = winsafe_mp.Process(
        target=lambda: (far.send(1), time.sleep(0.4), os.write(far.fileno(), b"late"))
    )
    worker.start()
    assert (near.recv(), os.read(near.fileno(), 4)) == (1, b"late")
    worker.join()


@posix_only
def test_a_forked_child_runs_its_own_exit_hooks_and_not_its_parents(run):
    assert succeeded(run(PROGRAMS / "exit_hooks_of_a_fork.py")) == "child\nparent\n"


def test_an_unknown_layout_is_left_alone_with_a_warning(run):
    result = run(PROGRAMS / "unknown_layout.py")
    assert result.stdout == "works\n"
    assert "leaves pipes unprotected" in result.stderr


@posix_only
def test_a_pool_replaces_a_worker_whose_own_child_lives_on(run):
    printed = succeeded(run.protected(PROGRAMS / "pool_worker_leaves_a_child.py"))
    assert sorted(printed.splitlines()) == ["[0, 0]", "done"]
