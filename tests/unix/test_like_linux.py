"""With `like_linux`, one program prints the same on Windows as it does on Linux with no library."""

import shutil
import site
import sys
import venv
from pathlib import Path
from unittest import mock

import pytest

from ..support import DEADLINE, WINDOWS, succeeded, windows_only

PROGRAMS = Path(__file__).with_name("programs")
LOCKS = "BlockingIOError readable\nNone readable\n" * 2 + "BlockingIOError readable\nNone readable\n"
EXPECTED = {
    "limits": "1000\nValueError\nTrue\n",
    "locks": 2 * LOCKS,
    "user_and_scheduling": "True KeyError\nTrue True\n3\n3\n19\nTrue OSError\n",
    "alarms": "True True\n0 True (0.0, 0.0)\n" + "TimeoutError\n" * 4 + "[14, 14, 14] 0.01\n",
    "signals": "got 12 SIGUSR2\ngot 1 SIGUSR2\n10 None OSError\n9 ProcessLookupError\n",
    "groups": "True\n9 True\n" * 2 + "True\n",
    "handlers_in_a_group": "worker saved\nparent saved 0\n",
    "pipes_paths_and_text": (
        "([], [], [])\n['episode']\n('runs', 'best.zip')\nTrue\n\u2713\u03bc b'\\xe2\\x9c\\x93\\xce\\xbc'\n"
    ),
    "what_libraries_see": "True\n",
}
SIGNALS = {
    "terminate": "[(['saved', 'finally'], 3)]\n",
    "terminate_in_a_call_that_is_deaf": "0\nsaved\nexit hook\n3\n",
    "terminate_with_no_handler": "[True, True, True]\n",
    "inherited_handler": "[3, -15, 3, 3]\n-15\n",
    "signals_among_messages": "3 saved finally\n" * 2 + "in time\n{'in time'}\n",
    "nothing_is_lost_to_a_handler": "['step']\n[b'']\n['item']\n[True]\n",
    "workers_of_a_task": "3\n",
    "other_senders": "3\n3\n",
    "envs_outlive_a_handled_signal": "[1.]\n[1.]\n",
    "python_children": "True True\nsaved 3\n" * 3 + "saved\n",
    "whole_group": "9 [True, True, True]\n",
    "alarms_end_with_their_code": "['in time', 'in time', 'in time']\n",
}
HABITS = {
    "temporary_files": "robot robot [1, 2] robot\nkept []\n[] True\n",
    "names_of_files": (
        "new ['best.pt']\n['a.txt'] OSError\n['logs/PPO_1/a.txt'] [b'logs/PPO_1'] ['PPO_1'] True\n"
        "[['logs', 'PPO_1']] True ['best.pt'] ['best.pt']\nTrue True\n"
    ),
    "integers": (
        "2357136044 2357136044 [0, 3, 3] int64 int64 int32\n[5, 1099511627775] [0, 0] int64\n2357136044\n"
    ),
}
SCENES = {"unix_calls": EXPECTED, "signals": SIGNALS, "habits": HABITS}
IN_A_VENV = ("signals", "groups", "handlers_in_a_group", "terminate", "python_children", "whole_group")


def make_venv(folder):
    """Return the python.exe of a new venv that has our packages, and the venv's site-packages."""
    with mock.patch("shutil.copy2", shutil.copy):  # Wine lacks the call behind `copy2`.
        venv.create(folder)
    packages = folder / "Lib" / "site-packages"
    (packages / "outer.pth").write_text("\n".join(site.getsitepackages()))
    return folder / "Scripts" / "python.exe", packages


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS lacks some of the calls too")
@pytest.mark.parametrize(("program", "scene"), [(name, each) for name in SCENES for each in SCENES[name]])
def test_the_same_program_prints_the_same(run, tmp_path, program, scene):
    script = run.copy(PROGRAMS / f"{program}.py", "main.py")
    if WINDOWS:
        python = make_venv(tmp_path / "venv")[0] if scene in IN_A_VENV else sys.executable
        result = run.protected("--like-linux", script, scene, encoding="utf-8", python=python)
    else:
        forking = "__import__('multiprocessing').set_start_method('fork', force=True)\n"
        result = run(run.write("main.py", forking + script.read_text()), scene, encoding="utf-8")
    assert (result.returncode, result.stdout) == (0, SCENES[program][scene]), result.stderr
    assert ("cannot interrupt" in result.stderr) == (WINDOWS and scene == "terminate_in_a_call_that_is_deaf")


def test_an_exit_that_waits_for_a_handler_says_so(run):
    source = """
        import multiprocessing, os, signal, time
        def actor(ready):
            signal.signal(signal.SIGTERM, lambda number, frame: None), ready.set()
            while not os.path.exists("may end"):
                time.sleep(0.05)
        if __name__ == "__main__":
            ready = multiprocessing.Event()
            multiprocessing.Process(target=actor, args=(ready,), daemon=True).start()
            ready.wait()
    """
    script = run.start("-m", "winsafe_mp", "run", "--like-linux", run.write("main.py", source))
    assert "its handler of SIGTERM has not ended" in script.stderr.readline()
    run.write("may end", "")
    succeeded(run.finish(script))


@windows_only
def test_a_temporary_file_stays_until_the_exit_has_joined_its_readers(run):
    source = """
        import multiprocessing, tempfile
        def read(path, exiting):
            exiting.wait(), print(open(path).read())
        if __name__ == "__main__":
            model, exiting = tempfile.NamedTemporaryFile("w"), multiprocessing.Event()
            print("robot", end="", file=model, flush=True)
            multiprocessing.Process(target=read, args=(model.name, exiting)).start()
            multiprocessing.util.Finalize(None, exiting.set, exitpriority=0)
    """
    assert succeeded(run.protected("--like-linux", run.write("main.py", source))) == "robot\n"
    assert not list(run.temp.glob("tmp*"))


@windows_only
def test_a_handler_cuts_no_message_in_two_and_changes_no_error(run):
    source = """
        import multiprocessing, signal, threading, time
        def fail(number, frame):
            raise TimeoutError
        def signal_in_mid_message(operation, maxsize):
            del near._get_more_data
            signal.raise_signal(signal.SIGALRM)
            return near._get_more_data(operation, maxsize)
        if __name__ == "__main__":
            signal.signal(signal.SIGALRM, fail)
            near, far = multiprocessing.Pipe()
            near._get_more_data = signal_in_mid_message
            far.send("x" * 1000), far.send("next")
            try:
                near.recv(), time.sleep(1000)
            except TimeoutError:
                print(near.recv())
            threading.Timer(0.5, near.close).start()
            try:
                near.recv()
            except EOFError:
                print("EOFError")
            except OSError as error:  # The thread came first.
                print("EOFError" if "is closed" in str(error) else error)
    """
    assert succeeded(run.protected("--like-linux", run.write("main.py", source))) == "next\nEOFError\n"


@windows_only
def test_programs_outlive_a_script_in_a_venv(run, tmp_path):
    python = make_venv(tmp_path / "venv")[0]
    script = run.start(
        "-m", "winsafe_mp", "run", "--like-linux", PROGRAMS / "starts_programs.py", python=python
    )
    assert script.wait(DEADLINE) == 0
    run.write("script has ended", "")
    assert succeeded(run.finish(script)).split() == ["alive"] * 3


@windows_only
def test_utf8_reaches_no_library_and_no_pth_file(run, tmp_path):
    python, packages = make_venv(tmp_path / "venv")
    (packages / "editable.pth").write_bytes(b"C:\\Users\\J\xfcrgen\\trainer\n")
    run.copy(PROGRAMS / "asks_programs.py", packages / "asks_programs.py")
    source = """
        import multiprocessing, subprocess, asks_programs
        if __name__ == "__main__":
            print(asks_programs.ask(), multiprocessing.Pool(1).apply(asks_programs.ask))
            print(ascii(subprocess.run(asks_programs.COMMAND, capture_output=True, text=True).stdout))
    """
    script = run.write("main.py", source)
    stock = succeeded(run(script, python=python))
    assert succeeded(run.protected("--like-linux", script, python=python)) == stock
    command = [str(python), "-m", "winsafe_mp", "run", "--like-linux", "main.py"]
    sweep = run.write("sweep.py", f"import subprocess; subprocess.run({command}, check=True)")
    assert succeeded(run.protected("--like-linux", sweep, python=python)).count("Gr\\u201d\\xe1e") == 3


@windows_only
def test_what_windows_cannot_do_is_an_error_that_says_so(run):
    assert succeeded(run(PROGRAMS / "impossible_on_windows.py")) == "Windows\n" * 4


@windows_only
def test_the_advice_knows_each_name_that_the_flag_gives(run):
    source = """
        from winsafe_mp import _unix
        from winsafe_mp._advice.wording import LIKE_LINUX_NAMES
        print({*_unix.NEW_MODULES}.union(*_unix.NEW_NAMES.values()) ^ LIKE_LINUX_NAMES)
    """
    assert succeeded(run.script(source)) == "set()\n"
