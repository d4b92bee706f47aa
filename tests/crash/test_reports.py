"""A worker's failure reaches the user's screen, soon, and with its true cause."""

import multiprocessing
import re
from pathlib import Path

import pytest

from winsafe_mp._crash.exit_codes import fatal_dump

from ..support import METHODS, RUN, posix_only, succeeded, wait_for_line, windows_only

ONE_WORKER = Path(__file__).with_name("programs") / "one_worker.py"
SILENT_DEATHS = ONE_WORKER.with_name("silent_deaths.py")
WITHOUT_SERVER = [each for each in METHODS if each != "forkserver"]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("switch", ["", "1"], ids=["default", "faulthandler"])
def test_a_crash_is_shown_while_the_parent_is_busy_elsewhere(run, method, switch):
    parent = run.start(*RUN, ONE_WORKER, method, "crash", "wait", env={"PYTHONFAULTHANDLER": switch})
    wait_for_line(run, parent, " in fail")


def ending_of(run):
    return re.search(r"run ended after \S+ (.*)", (run.folder / "run.log").read_text("utf-8"))[1]


@pytest.mark.parametrize("method", WITHOUT_SERVER)
def test_silent_deaths_are_named_while_the_parent_joins_another_and_are_counted(run, method):
    parent = run.start(*RUN, "--log", "run.log", SILENT_DEATHS, method, "unnoticed")
    named = set()
    while named != {"learner", "simulator"}:
        line = parent.stderr.readline()
        assert line
        named.update(re.findall(r"Worker '(\w+)' .* died with exit code", line))
    (run.folder / "reported").touch()
    assert (run.finish(parent).stdout, ending_of(run)) == ("9\n", "with 2 failed workers")


@pytest.mark.parametrize("method", METHODS)
def test_the_programs_own_kill_is_no_crash(run, method):
    succeeded(run.protected("--log", "run.log", SILENT_DEATHS, method, "on_purpose"))
    assert ending_of(run) == "with success"
    assert "crash" not in (run.folder / "run.log").read_text("utf-8").rpartition("\n  with ")[2]


def test_sys_exit_with_a_code_is_counted_but_not_printed(run):
    succeeded(run.protected("--log", "run.log", SILENT_DEATHS, "spawn", "exit_code"))
    assert ending_of(run) == "with 1 failed worker"


def test_a_crash_is_shown_by_the_join_that_finds_it(run):
    result = run.protected(ONE_WORKER, "spawn", "crash", "join, exit at once")
    assert result.stderr.count(" in fail") == 1


def test_a_caught_error_that_is_kept_is_shown_soon(run):
    wait_for_line(run, run.start(*RUN, ONE_WORKER, "spawn", "raise", "keep the error, wait"), "planted bug")


@pytest.mark.parametrize("parent", ["join", "recv"])
def test_an_interrupt_of_one_worker_is_told(run, parent):
    result = run.protected(ONE_WORKER, "spawn", "sigint", parent)
    assert result.stderr.count(", in work") == 1
    assert "died with exit code 1: KeyboardInterrupt" in result.stderr


@posix_only
@pytest.mark.skipif(not hasattr(multiprocessing.Process, "interrupt"), reason="new in Python 3.14")
def test_interrupt_is_a_deliberate_stop(run):
    assert succeeded(run.protected(ONE_WORKER, "spawn", "sleep", "recv, interrupt, join")) == ""


@pytest.mark.parametrize(
    ("worker", "parent"),
    [("no stderr", "join, recv"), ("own log", "join, recv"), ("raise", "be a notebook, join, recv")],
    ids=["no stderr", "a log of its own", "a notebook"],
)
def test_a_traceback_that_the_user_could_not_see_is_not_said_to_be_above(run, worker, parent):
    result = run.protected(ONE_WORKER, "spawn", worker, parent)
    assert ", in fail" in (result.stdout if "notebook" in parent else result.stderr)
    if "log" in worker:
        assert "planted bug" in (run.folder / "worker.log").read_text()


HANDLED = "Windows fatal exception: code 0x8001010d\n\nCurrent thread 0x1:\n  File 'com.py'\n"
FATAL = "Windows fatal exception: access violation\n\nCurrent thread 0x1:\n  File 'emulator.py'\n"
ABORT = "Fatal Python error: Aborted\n\nCurrent thread 0x1:\n  File 'driver.py'\n"


@pytest.mark.parametrize(
    ("dumps", "exitcode", "cause"),
    [
        (HANDLED, 9, ""),
        (HANDLED, 0x8001010D, HANDLED),
        (FATAL, 1, ""),
        (HANDLED + FATAL + HANDLED, 0xC0000005, FATAL),
        (HANDLED + ABORT, 3, ABORT),
        (ABORT, 0, ""),
    ],
)
def test_a_dump_is_the_cause_only_if_the_exit_code_agrees(dumps, exitcode, cause):
    assert fatal_dump(dumps, exitcode) == cause


@windows_only
def test_an_exception_that_native_code_handled_is_no_cause(run):
    result = run.protected(ONE_WORKER, "spawn", "handled exception", "recv")
    assert "It left no traceback" in result.stderr
    assert "8001010" not in result.stderr
