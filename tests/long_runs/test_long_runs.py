"""The log of a run, the rescue of its model, and staying awake."""

import re
import zipfile

import pytest

from ..support import RUN, WINDOWS, WINE, interrupted, needs, posix_only, succeeded, windows_only

ENDS = """
    import faulthandler, signal, sys, threading, time
    from tests.long_runs.programs.endings import close_console, send_signal
    def wait():
        while True:
            time.sleep(0.01)
    exec(sys.argv[1])
"""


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
    theirs = run.script(ENDS, ending)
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


def test_the_log_has_a_threads_error_and_a_native_crash(run):
    run.write("script.py", ENDS)
    ending = "(t := threading.Thread(target=lambda: 1 / 0)).start(); t.join(); faulthandler._sigsegv()"
    assert "ZeroDivisionError" in run.protected("--log", "run.log", "script.py", ending).stderr
    assert re.search(r"(?is)error in the thread.*ZeroDivisionError.*fatal.*script.py", log_of(run))


def test_a_signal_that_the_script_handles_is_left_to_it(run):
    source = """
        import signal, time
        from tests.long_runs.programs.endings import send_signal
        def handler(number, frame):
            if callable(earlier):
                earlier(number, frame)
            got.append(number)
        got, earlier = [], signal.signal(getattr(signal, "SIGBREAK", signal.SIGTERM), handler)
        send_signal()
        while not got:
            time.sleep(0.01)
    """
    run.write("script.py", source)
    succeeded(run.protected("--log", "run.log", "script.py"))
    assert re.findall(r"run ended after \S+ (.*)", log_of(run)) == ["with success"]


@posix_only
def test_a_forked_child_keeps_the_default_signals_and_is_not_the_run(run):
    source = """
        import multiprocessing, os, sys
        for _ in range(30):
            child = multiprocessing.get_context("fork").Process(target=sum, args=(range(1 << 60),))
            child.start(), child.terminate(), child.join()
            assert child.exitcode == -15
        os.wait() if os.fork() else sys.exit(5)
    """
    run.write("script.py", source)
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


TRAINER = """
    import contextlib, io, os, pathlib, signal, sys, warnings
    import gymnasium as gym, torch, winsafe_mp
    from stable_baselines3 import A2C, DQN
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
    from tests.long_runs.programs.endings import close_console, end_as_windows_does

    class Early(A2C):
        def learn(self, steps, callback):  # As in sb3_contrib, it does not call its base class.
            callback(None, None)

    winsafe_mp.install(rescue="night's/runs")
    folder = pathlib.Path("night's/runs").absolute()
    os.chdir("..")

    class Late(Early):
        def learn(self, steps, callback):
            callback(None, None)

    def plain(): return DummyVecEnv([lambda: gym.make("CartPole-v1")])

    def fail(model, error, at=0):
        def callback(*_):
            if model.num_timesteps >= at:
                raise error
            return True
        with contextlib.redirect_stderr(io.StringIO()) as printed:
            try:
                model.learn(1000, callback)
            except BaseException as caught:
                assert caught is error and caught.__context__ is None
        (line,) = printed.getvalue().splitlines()
        return line

    A2C("MlpPolicy", plain()).learn(10)
    assert not folder.exists()

    old = A2C("MlpPolicy", VecNormalize(plain()))
    line = fail(old, KeyboardInterrupt(), at=22)
    assert "ended by Ctrl-C" in line
    env = plain()
    loading, _, learning = line.partition("To resume: ")[2].rpartition("; ")
    exec(loading)
    assert model.num_timesteps == 22 and (env.obs_rms.mean == old.env.obs_rms.mean).all()
    assert all(map(torch.equal, model.policy.parameters(), old.policy.parameters()))
    exec(learning)
    assert model.num_timesteps in range(1000, 1005)

    for algorithm in (DQN, Early, Late, Late):
        assert f"{algorithm.__name__}.load(" in fail(algorithm("MlpPolicy", plain()), KeyError())
    assert len(list(folder.iterdir())) == 6

    old.save = lambda path: 1 / 0
    assert "failed: ZeroDivisionError" in fail(old, KeyError())
    assert len(list(folder.iterdir())) == 6

    winsafe_mp.install(rescue=os.path.join(__file__, "runs"))
    with warnings.catch_warnings(record=True) as warned:
        model.learn(5)
    assert "No model can be rescued" in str(warned[0].message)

    winsafe_mp.install(rescue=folder / "closed")
    end_as_windows_does()
    model.learn(10**9, lambda *_: model.num_timesteps != 12 or not close_console())
"""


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
    result = run.script(TRAINER)
    assert re.fullmatch(r"winsafe_mp: learn\(\) was ended by a closed console.*To resume.*\n", result.stderr)
    assert result.returncode == (1 if WINDOWS else -1)
    model, statistics = sorted((run.folder / "night's" / "runs" / "closed").iterdir())
    assert (zipfile.ZipFile(model).testzip(), statistics.suffix) == (None, ".pkl")
