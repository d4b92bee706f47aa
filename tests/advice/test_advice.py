"""An uncaught error ends with its fix, wherever it was raised."""

import json
from pathlib import Path

import pytest

from winsafe_mp._advice.table import ERROR, TABLE, WINDOWS_ERROR

from ..support import REPOSITORY, WINDOWS, succeeded, windows_only

PROGRAMS = Path(__file__).with_name("programs")

PLACES = {
    "parent": "fail()",
    "thread": "threading.Thread(target=fail).start()",
    "worker": "mp.Process(target=fail).start()",
    "pool": "mp.Pool(1).apply(fail)",
}
SCRIPT = """\
import multiprocessing as mp, os, pickle, select, signal, subprocess, sys, threading
def fail():
    {}
if __name__ == "__main__":
    {}
"""
# Wine allows colons and has no CUDA, so some errors are raised by hand, in Windows's words.
ANYWHERE = {
    "raise OSError(r\"[WinError 123] Bad syntax: 'C:\\\\runs\\\\12:30'\")": "':' in a name, and line 3",
    "raise OSError(\"[WinError 267] The directory name is invalid: 'runs/12:30'\")": "which gives '12-30'",
    "raise OSError('[WinError 1314] A required privilege is not held by the client')": "Developer Mode",
    'raise RuntimeError("Distributed package doesn\'t have NCCL built in")': "gloo",
    "raise RuntimeError('cuda runtime error (801) : operation not supported')": "tensor.cpu()",
    'raise RuntimeError("Couldn\'t open shared event: <a>, error code: <2>")': "sender had exited",
    "raise OSError('exception: access violation reading 0x0')": "Build it in the worker",
}
ON_WINDOWS = {
    "import resource": "--like-linux",
    "from os import killpg": "--like-linux",
    "subprocess.run('cmd', preexec_fn=print)": "--like-linux",
    "select.select(mp.Pipe(), [], [], 0)": "--like-linux",
    "import psutil; psutil.Process().nice(10)": "--like-linux",
    "pickle.loads(b'cpathlib\\nPosixPath\\n(Va\\ntR.')": "--like-linux",
    "open('log.txt', 'w', encoding='cp1252').write('\\u2713')": "PYTHONUTF8=1",
    "os.fork()": "multiprocessing.Process",
    "os.makedirs('results/128->64/frames')": "'>' in a name, and line 3",
    "open('what?.txt', 'w')": "which gives 'what-.txt'",
}
# By the name of a function in programs/habits.py: what its fix says, or None if it must get none.
HABITS = {
    "uses_curses": "pip install windows-curses",
    "unix_socket": "AF_INET",
    "unix_listener": "AF_INET",
    "fifo": "multiprocessing.Pipe",
    "home": 'expanduser("~")',
    "home_is_none": 'expanduser("~")',
    "user": "getpass.getuser()",
    "own_key_named_user": None,
    "seed": "dtype=np.int64",
    "seed_up_to_a_types_limit": "dtype=np.int64",
    "another_file_in_a_line_with_tmp": None,
    "tmp_in_another_error": None,
    "temporary_file_after_its_end": None,
    "seed_of_a_narrow_type": None,
    "tmp_in_a_librarys_words": "tempfile.gettempdir()",
    "tmp_only_in_the_line": None,
    "under_tmp": "tempfile.gettempdir()",
    "under_a_folder_named_tmp": None,
    "buried_rename": "An earlier FileExistsError may be the cause. On Windows os.rename() does not",
    "buried_twice": "Windows has no setsid",
    "temporary_file": "is a temporary file that this program had open",
    "temporary_file_that_the_error_does_not_name": "delete=False",
    "temporary_file_that_seems_empty": "is a temporary file that this program had open",
    "another_file_in_the_line_of_a_temporary_one": None,
    "another_file_beside_a_temporary_one": None,
    "not_ascii": "exists, but its path is not ASCII",
    "not_ascii_and_garbled": "exists, but its path is not ASCII",
    "not_ascii_and_absent": None,
    "not_ascii_key": None,
    "folder_beside_a_sync": "This is a folder, and not a file",
    "folder": "This is a folder, and not a file",
    "folder_to_sync": "os.fsync()",
    "shell": "gave this command to cmd.exe, which has no /dev/null",
    "system_with_the_syntax_of_windows": None,
    "system": "which has no exec, nohup, /dev/null or trailing &",
    "own_bug_after_system": None,
}


def last_line(run, statement, place="parent", *flags):
    result = run.protected(*flags, run.write("main.py", SCRIPT.format(statement, PLACES[place])))
    return result.stderr.splitlines()[-1]


@pytest.mark.parametrize("statement", [*ANYWHERE, *(ON_WINDOWS if WINDOWS else ())])
def test_the_last_line_is_the_fix(run, statement):
    assert (ANYWHERE | ON_WINDOWS)[statement] in last_line(run, statement)


@windows_only
def test_each_habit_from_linux_gets_its_fix_and_no_other_error_does(run):
    result = run.protected(PROGRAMS / "habits.py", *HABITS)
    fixes = json.loads(result.stdout.splitlines()[-1])
    wrong = {
        name: fix for name, fix in fixes.items() if not (HABITS[name] in fix if HABITS[name] else not fix)
    }
    assert (list(fixes), wrong) == (list(HABITS), {})
    assert result.stderr.count("warning: os.system in line") == 1


@windows_only
@pytest.mark.parametrize("place", ["parent", "worker", "pool"])
def test_a_buried_error_gets_its_fix_in_every_place(run, place):
    statement = "try: os.setsid()\n    except AttributeError: raise RuntimeError('no capture') from None"
    assert "Windows has no setsid" in last_line(run, statement, place)


@windows_only
@pytest.mark.parametrize("place", PLACES)
def test_a_missing_program_is_named_in_every_place(run, place):
    assert "cannot find the program 'xvfb-run'" in last_line(run, "subprocess.run(['xvfb-run', 'a'])", place)


@pytest.mark.parametrize("place", ["worker", "pool"])
def test_an_error_of_a_worker_gets_its_fix(run, place):
    statement, fix = next(iter(ANYWHERE.items()))
    assert fix in last_line(run, statement, place)


@windows_only
def test_a_line_in_an_installed_package_needs_own_package(run):
    run.write("site-packages/grader.py", "import signal\nsignal.SIGALRM")
    statement = "sys.path.append(os.path.abspath('site-packages')); import grader"
    assert "`--own-package grader`" in last_line(run, statement, "parent", "--like-linux")
    assert succeeded(run.protected("--like-linux", "--own-package", "grader", "main.py")) == ""


def test_a_crash_in_the_reading_of_a_tensor_is_blamed_on_its_sender(run):
    source = """
        import multiprocessing, faults
        def rebuild_storage_filename():
            faults.fail("crash")
        if __name__ == "__main__":
            multiprocessing.Process(target=rebuild_storage_filename).start()
    """
    advice = run.protected(run.write("main.py", source)).stderr.splitlines()[-1]
    assert "sender had exited" in advice and "env" not in advice


@pytest.mark.parametrize("statement", ["import no_such_module", "open('absent.txt')", "os.no_such_name"])
def test_any_other_error_stays_last(run, statement):
    assert "winsafe_mp" not in last_line(run, statement)


def test_too_little_memory_in_a_feeder_thread_is_not_blamed_on_pickling(run):
    printed = run.protected(PROGRAMS / "feeder_out_of_memory.py").stderr
    assert "paging file" in printed.splitlines()[-1] and "cannot be sent" not in printed


@windows_only
def test_a_colon_that_would_make_a_hidden_stream_gets_one_warning(run):
    source = (
        "import os\nfor name in ('12:30.png', '12:31.png', os.path.abspath('a')): open(name, 'w').close()"
    )
    (warning,) = run.protected(run.write("main.py", source)).stderr.splitlines()
    assert "'12:30.png'" in warning and "safe_name" in warning


def test_the_manual_has_every_row():
    page = (REPOSITORY / "docs" / "symptoms.md").read_text("utf-8")
    assert [row.name for row in TABLE if row.about in (ERROR, WINDOWS_ERROR) and row.name not in page] == []
