"""`winsafe-mp run` and `install()` themselves."""

import pickle
import shutil
import sysconfig
from pathlib import Path

import pytest

import winsafe_mp
from winsafe_mp._base import errors

from ..support import METHODS, needs, succeeded

PROGRAMS = Path(__file__).with_name("programs")

SELF_PORTRAIT = PROGRAMS / "self_portrait.py"
COMMAND = shutil.which("winsafe-mp", path=sysconfig.get_path("scripts"))


@pytest.mark.parametrize(
    ("program", "ending"),
    [
        (["sub/show.py"], "sys.exit(42)"),
        (["sub/show.py"], "1 / 0"),
        (["sub/show.py"], "sys.exit('a message')"),
        (["sub/show.py"], "raise KeyboardInterrupt"),
        (["-m", "sub.show"], "1 / 0"),
        (["sub"], "pass"),
        (["broken.py"], ""),
    ],
    ids=str,
)
def test_run_is_like_python(run, program, ending):
    run.copy(SELF_PORTRAIT, "sub/show.py")
    run.copy(SELF_PORTRAIT, "sub/__main__.py")
    run.write("broken.py", "def (")
    arguments = [*program, ending, "--log", "-m", "--", "two words"]
    ours, theirs = run.protected(*arguments), run(*arguments)
    assert (ours.returncode, ours.stdout, ours.stderr) == (theirs.returncode, theirs.stdout, theirs.stderr)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "run a script with protection"),
        (["train.py", "--fast"], "winsafe-mp run train.py --fast"),
        (["run"], "give the script"),
        (["run", "python", "train.py"], "Leave out the word"),
        (["run", "--file-timeout", "-1", "x.py"], "zero or more"),
        (["run", "--worker-threads", "0", "x.py"], "1 or more"),
        (["run", "--stall-report", "soon", "x.py"], "a number of seconds"),
        (["run", "--workers", "0", "x.py"], "1 or more"),
        (["run", "--step-timeout", "0", "x.py"], "more than zero"),
        (["run", "--restarts", "-1", "x.py"], "0 or more"),
        (["run", "--rescue", __file__, "x.py"], "is not a folder"),
        (["run", "--log", "no/such/folder.log", "."], "cannot open the log"),
    ],
)
def test_a_wrong_command_is_explained(capsys, arguments, words):
    from winsafe_mp.__main__ import main

    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert words in capsys.readouterr().err


@pytest.mark.skipif(not COMMAND, reason="the project is not installed")
def test_the_command_that_pip_installs_runs_workers_and_passes_on_the_exit_code(run):
    source = """
        import multiprocessing as mp, os
        if __name__ == "__main__":
            with mp.get_context("spawn").Pool(1) as pool:
                print(pool.apply(lambda: "from a worker"))
                pool.apply(os._exit, [7])
    """
    result = run("run", run.write("main.py", source), python=COMMAND)
    assert (result.returncode, result.stdout) == (1, "from a worker\n"), result.stderr
    assert "died with exit code 7" in result.stderr


def test_options_reach_workers_and_outrank_the_script(run):
    run.copy(PROGRAMS / "options_in_a_worker.py")
    options = ["--file-timeout=7", "--droppable", "a*", "--worker-threads", "3", "--log", "run.log"]
    assert run.protected(*options, "script.py").stdout == "7.0 ('a*', 'b*') 3\n"
    log = (run.folder / "run.log").read_text(encoding="utf-8")
    assert "crash report: Worker 'SpawnProcess-1'" in log
    assert log.count(", in work") == 1


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", "False 0.0 second False None None"),
        (
            "--like-fork --stall-report 9 --rescue flag --workers auto --restarts 0",
            "True 9.0 flag True auto 0",
        ),
    ],
)
def test_the_flag_wins_then_the_last_call_and_a_worker_agrees(run, flags, expected):
    run.copy(PROGRAMS / "options_set_twice.py")
    assert succeeded(run.protected(*flags.split(), "script.py")).splitlines() == [expected] * 2


@needs("threadpoolctl")
@pytest.mark.parametrize("method", METHODS)
def test_worker_threads_caps_the_real_blas(run, method):
    run.write(
        "script.py",
        """
        import multiprocessing, numpy, sys, threadpoolctl
        def work(): print({each["num_threads"] for each in threadpoolctl.threadpool_info()} or {1})
        if __name__ == "__main__":
            multiprocessing.get_context(sys.argv[1]).Process(target=work).start()
        """,
    )
    assert run.protected("--worker-threads", "1", "script.py", method).stdout == "{1}\n"


def test_it_can_be_switched_off(run):
    program = PROGRAMS / "what_install_changes.py"
    assert succeeded(run(program, env={"WINSAFE_MP_DISABLE": "1"})) == "True\n"
    assert succeeded(run(program, env={"WINSAFE_MP_DISABLE": "0"})) == "False\n"
    assert succeeded(run.protected("--log", "run.log", program, env={"WINSAFE_MP_DISABLE": "1"})) == "True\n"
    assert not (run.folder / "run.log").exists()


def test_a_copy_that_is_not_installed_protects_workers_and_loads_no_dependency(run):
    package = Path(winsafe_mp.__file__).parent
    # Wine lacks CopyFile2, which the default way to copy uses from Python 3.12.
    shutil.copytree(package, run.folder / "vendor" / "winsafe_mp", copy_function=shutil.copyfile)
    result = run(PROGRAMS / "vendored.py", env={"PYTHONPATH": ""})
    assert "WorkerDied" in result.stderr
    assert "KeyError: ([], True)" in result.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        {"file_timeout": -1},
        {"file_timeout": "30"},
        {"file_timeout": float("nan")},
        {"droppable": [3]},
        {"droppable": None},
        {"stall_report": -1},
        {"stall_report": True},
        {"like_fork": "yes"},
        {"fast_envs": 4},
        {"rescue": True},
        {"rescue": ""},
        {"rescue": __file__},
    ],
)
def test_install_refuses_bad_arguments(arguments):
    with pytest.raises((TypeError, ValueError), match=next(iter(arguments))):
        winsafe_mp.install(**arguments)


def test_the_public_names():
    assert set(winsafe_mp.__all__) == {
        *("install", "atomic_write", "atomic_path", "atomic", "worker_path", "safe_name", "retry_io"),
        *("replace", "remove", "rmtree", "locked", "append", "claim_dir", "get_context", "Process", "Pipe"),
        *(
            "Queue",
            "shutdown",
            "check_factory",
            "WorkerDied",
            "WorkerTimeout",
            "on_rescue",
            "FileBusyError",
            "FileBusyWarning",
            "FactoryError",
        ),
    }
    assert all(callable(getattr(winsafe_mp, name)) for name in winsafe_mp.__all__)
    assert not hasattr(winsafe_mp, "instal")


@pytest.mark.parametrize(
    "error",
    [
        errors.WorkerDied("env 1", 7, -9, "trace", "summary", "advice"),
        errors.WorkerTimeout("env 1", 7, -9, "stack", "summary"),
        errors.FileBusyError("held", "a.txt", ["viewer"], "b.txt", 32),
        errors.LockTimeout("held", "a.txt"),
        errors.FileBusyWarning("dropped"),
        errors.UnsafeNameError("colon"),
        errors.FactoryError("pickle", [errors.Fault("f.lock", "is a lock", "move it")]),
    ],
    ids=lambda error: type(error).__name__,
)
def test_errors_survive_pickling(error):
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))


def test_worker_died_is_every_error_that_it_replaces():
    error = winsafe_mp.WorkerDied("env 1", 7, 1)
    assert all(isinstance(error, kind) for kind in (BrokenPipeError, ConnectionResetError, EOFError))
    assert error.errno == 32
