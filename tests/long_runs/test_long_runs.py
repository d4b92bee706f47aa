"""The log of a run, the rescue of its model, and staying awake."""

import multiprocessing
import re
import sys
import zipfile
from pathlib import Path

import pytest

from ..support import RUN, WINDOWS, WINE, interrupted, needs, posix_only, succeeded, windows_only

PROGRAMS = Path(__file__).with_name("programs")

ENDS = PROGRAMS / "ends.py"


def log_of(run):
    return (run.folder / "run.log").read_text("utf-8")


@pytest.mark.parametrize(
    ("ending", "words"),
    [
        ("pass", "with success"),
        ("sys.exit(3)", r"by sys.exit\(3\)"),
        ("{}['é']", r'by an uncaught error:\nTraceback.*\n  File ".*script.py"(?s:.*)KeyError: .é'),
        ("raise TimeoutError", "by a timeout"),
        ("signal.default_int_handler(2, None)", "by Ctrl-C"),
        ("close_console(); wait()", "by a closed console"),
        ("send_signal(); wait()", "by .*the signal SIG(TERM|BREAK)"),
    ],
)
def test_the_log_has_the_start_and_the_ending_and_changes_neither(run, ending, words):
    theirs = run(run.copy(ENDS).name, ending)
    ours = run.protected("--log", "run.log", "script.py", ending)
    assert (ours.returncode, ours.stderr) == (theirs.returncode, theirs.stderr)
    start = r"started: winsafe-mp run --log run.log script.py .*\n  in .*work\n  with .*Python 3.*numpy"
    assert re.search(start, log := log_of(run))
    assert log.count("run ended") == 1
    assert re.search(rf"run ended after 0:\d\d:\d\d {words}", log), log


def test_ctrl_c_still_stops_c_code_that_keeps_the_gil(run):
    source = """
        import re, subprocess, sys
        runaway = re.compile("(a+)+b")
        subprocess.Popen([sys.executable, "-c", "print('ready')"], stdout=sys.stdout)  # It starts slowly.
        runaway.match("a" * 100)
    """
    result = interrupted(run, *RUN, "--log", "run.log", run.write("script.py", source))
    assert result.stderr.endswith("KeyboardInterrupt\n") and "by Ctrl-C" in log_of(run)


@pytest.mark.parametrize("how", ["run", "install", "install after multiprocessing"])
def test_ctrl_c_while_the_exit_joins_a_worker_is_the_ending(run, how):
    command = (*RUN, "--log", "run.log") if how == "run" else ()
    run(*command, run.copy(PROGRAMS / "leaves_a_worker.py").name, how)
    assert re.findall(r"run ended after \S+ (by Ctrl-C|.*)", log_of(run)) == ["by Ctrl-C"]


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_a_log_that_a_worker_begins_has_an_ending(run, method):
    succeeded(run(run.copy(PROGRAMS / "logs_in_a_worker.py").name, method))
    assert re.findall(r"run ended after \S+ (.*)", log_of(run)) == ["as this worker exited"]


@pytest.mark.parametrize(
    ("ending", "words"),
    [
        ("threading._register_atexit(ctrl_c)", "by Ctrl-C"),
        ("weakref.finalize(set(), ctrl_c)", "with success"),
    ],
    ids=["as the exit waits for an executor", "in a callback, after which the run goes on"],
)
def test_a_ctrl_c_that_python_only_prints_is_the_ending_only_during_the_exit(run, ending, words):
    result = run.protected("--log", "run.log", run.copy(ENDS).name, ending)
    assert "KeyboardInterrupt" in result.stderr
    assert re.findall(r"run ended after \S+ ([^:\n]*)", log_of(run)) == [words]


@posix_only
@pytest.mark.skipif(sys.version_info < (3, 14), reason="an older fork server may not import the script")
def test_a_fork_server_that_imports_the_script_is_not_a_run(run):
    source = """
        import multiprocessing, winsafe_mp
        winsafe_mp.install(log="run.log")
        if __name__ == "__main__":
            multiprocessing.get_context("forkserver").Process().start()
    """
    succeeded(run(run.write("script.py", source)))
    assert re.findall("run (started|ended)", log_of(run)) == ["started", "ended"]


def test_the_log_has_a_threads_error_and_a_native_crash(run):
    run.copy(ENDS)
    ending = "(t := threading.Thread(target=lambda: 1 / 0)).start(); t.join(); faulthandler._sigsegv()"
    assert "ZeroDivisionError" in run.protected("--log", "run.log", "script.py", ending).stderr
    assert re.search(r"(?is)error in the thread.*ZeroDivisionError.*fatal.*script.py", log_of(run))


def test_a_signal_that_the_script_handles_is_left_to_it(run):
    run.copy(PROGRAMS / "handles_a_signal.py")
    succeeded(run.protected("--log", "run.log", "script.py"))
    assert re.findall(r"run ended after \S+ (.*)", log_of(run)) == ["with success"]


@posix_only
def test_a_forked_child_keeps_the_default_signals_and_is_not_the_run(run):
    run.copy(PROGRAMS / "terminates_forks.py")
    succeeded(run.protected("--log", "run.log", "script.py"))
    assert re.findall(r"run ended after \S+ (.*)", log_of(run)) == ["with success"]


@windows_only
def test_run_keeps_the_system_awake_but_not_the_display(run):
    run.write(
        "script.py", "import ctypes; print(ctypes.windll.kernel32.SetThreadExecutionState(1 << 31) & 3)"
    )
    assert succeeded(run.protected("script.py")) == "1\n"
    if not WINE:  # Wine starts each process with both flags set.
        assert succeeded(run.protected("--allow-sleep", "script.py")) == "0\n"


@needs("stable_baselines3")
def test_a_model_is_rescued_and_the_last_line_resumes_it(run):
    source = """
        from stable_baselines3 import A2C
        A2C("MlpPolicy", "CartPole-v1").learn(100, lambda scope, _: 1 / (scope["self"].num_timesteps - 30))
    """
    last = run.protected("--rescue", "rescued", run.write("train.py", source)).stderr.splitlines()[-1]
    assert "To resume: model = A2C.load(" in last and last.endswith("learn(70, reset_num_timesteps=False)")


@needs("stable_baselines3")
def test_a_model_is_rescued_however_learn_ends(run):
    result = run(PROGRAMS / "rescues.py")
    assert re.fullmatch(r"winsafe_mp: learn\(\) was ended by a closed console.*To resume.*\n", result.stderr)
    assert result.returncode == (1 if WINDOWS else -1)
    model, statistics = sorted((run.folder / "night's" / "runs" / "closed").glob("*.*"))
    assert (zipfile.ZipFile(model).testzip(), statistics.suffix) == (None, ".pkl")
