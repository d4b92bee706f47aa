"""`winsafe-mp run` and `install()` themselves."""

import pickle
import shutil
from pathlib import Path

import pytest

import winsafe_mp
from winsafe_mp import _errors

from ..support import METHODS, needs, succeeded

SELF_PORTRAIT = """
    import atexit, sys
    def at_exit(): print(sys.modules["__main__"].__dict__ is globals())
    atexit.register(at_exit)
    print(sys.argv, sys.path[0], __name__, __file__, __package__, __spec__ and __spec__.name)
    print(type(__loader__).__name__, type(__builtins__).__name__, sorted(globals()))
    exec(sys.argv[1])
"""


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
    run.write("sub/show.py", SELF_PORTRAIT)
    run.write("sub/__main__.py", SELF_PORTRAIT)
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
        (["run", "--stall-report", "soon", "x.py"], "invalid seconds value"),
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


def test_options_reach_workers_and_outrank_the_script(run):
    run.write(
        "script.py",
        """
        import multiprocessing, os, winsafe_mp
        from winsafe_mp._settings import settings
        winsafe_mp.install(file_timeout=5, droppable="b*")
        winsafe_mp.install()
        def work():
            print(settings.file_timeout, settings.droppable, os.environ["OPENBLAS_NUM_THREADS"])
            raise KeyError("for the morning after")
        if __name__ == "__main__":
            os.chdir("..")
            multiprocessing.get_context("spawn").Process(target=work).start()
            assert "OPENBLAS_NUM_THREADS" not in os.environ
        """,
    )
    options = ["--file-timeout=7", "--droppable", "a*", "--worker-threads", "3", "--log", "run.log"]
    assert run.protected(*options, "script.py").stdout == "7.0 ('a*', 'b*') 3\n"
    log = (run.folder / "run.log").read_text(encoding="utf-8")
    assert "crash report: Worker 'SpawnProcess-1'" in log
    assert log.count(", in work") == 1


OPTIONS = """
    import multiprocessing, os, winsafe_mp
    from winsafe_mp._settings import settings as s
    def show():
        print(s.like_fork, s.stall_report, os.path.basename(s.rescue), s.fast_envs, s.fast_env_options)
    winsafe_mp.install(stall_report=5, rescue="first", fast_envs=True, like_fork=False)
    if __name__ == "__main__":
        winsafe_mp.install(stall_report=None, rescue="second", fast_envs=False)
        winsafe_mp.install()
        show()
        multiprocessing.get_context("spawn").Process(target=show).start()
"""


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", "False 0.0 second False {}"),
        (
            "--like-fork --stall-report 9 --rescue flag --workers auto --restarts 0",
            "True 9.0 flag True {'workers': 'auto', 'restarts': 0}",
        ),
    ],
)
def test_the_flag_wins_then_the_last_call_and_a_worker_agrees(run, flags, expected):
    run.write("script.py", OPTIONS)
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
    source = """
        import builtins, io, os, sys, winsafe_mp
        from multiprocessing import connection, context, pool, process, queues, reduction, spawn, synchronize
        def snapshot():
            owners = [connection, context, pool, process, queues, reduction, spawn, synchronize]
            owners += [each for owner in owners for each in vars(owner).values() if isinstance(each, type)]
            found = [each for owner in (builtins, io, os, *owners) for each in vars(owner).values()]
            found = [getattr(each, "__code__", each) for each in found if callable(each)]
            return [*found, *sys.meta_path, sys.excepthook]
        before = snapshot()
        from winsafe_mp import *
        install(like_fork=True, fast_envs=True, rescue="rescued")
        print(before == snapshot())
    """
    assert succeeded(run.script(source, env={"WINSAFE_MP_DISABLE": "1"})) == "True\n"
    assert succeeded(run.script(source, env={"WINSAFE_MP_DISABLE": "0"})) == "False\n"
    assert (
        succeeded(run.protected("--log", "run.log", "script.py", env={"WINSAFE_MP_DISABLE": "1"})) == "True\n"
    )
    assert not (run.folder / "run.log").exists()


def test_a_copy_that_is_not_installed_protects_workers_and_loads_no_dependency(run):
    package = Path(winsafe_mp.__file__).parent
    # Wine lacks CopyFile2, which the default way to copy uses from Python 3.12.
    shutil.copytree(package, run.folder / "vendor" / "winsafe_mp", copy_function=shutil.copyfile)
    source = """
        import multiprocessing, sys
        def work(link):
            heavy = {"filelock", "portalocker", "multiprocess", "dill", "cloudpickle", "numpy"}
            raise KeyError(sorted(heavy & set(sys.modules)), "vendor" in sys.modules["winsafe_mp"].__file__)
        if __name__ == "__main__":
            sys.path.insert(0, "vendor")
            import winsafe_mp
            assert [name for name in sys.modules if name.startswith("winsafe_mp")] == ["winsafe_mp"]
            winsafe_mp.install()
            assert not {"filelock", "portalocker", "multiprocess", "cloudpickle", "numpy"} & set(sys.modules)
            near, far = multiprocessing.Pipe()
            multiprocessing.get_context("spawn").Process(target=work, args=(far,)).start()
            near.recv()
    """
    result = run.script(source, env={"PYTHONPATH": ""})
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
        _errors.WorkerDied("env 1", 7, -9, "trace", "summary", "advice"),
        _errors.WorkerTimeout("env 1", 7, -9, "stack", "summary"),
        _errors.FileBusyError("held", "a.txt", ["viewer"], "b.txt", 32),
        _errors.LockTimeout("held", "a.txt"),
        _errors.FileBusyWarning("dropped"),
        _errors.UnsafeNameError("colon"),
        _errors.FactoryError("pickle", [_errors.Fault("f.lock", "is a lock", "move it")]),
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
