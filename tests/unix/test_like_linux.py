"""With `like_linux`, one program prints the same on Windows as it does on Linux with no library."""

import sys
from pathlib import Path

import pytest

from ..support import WINDOWS, succeeded, windows_only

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


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS lacks some of the calls too")
@pytest.mark.parametrize("scene", EXPECTED)
def test_the_same_program_prints_the_same(run, scene):
    source = (PROGRAMS / "unix_calls.py").read_text()
    if WINDOWS:
        result = run.protected("--like-linux", run.write("main.py", source), scene, encoding="utf-8")
    else:
        source = source.replace("import psutil\n", "import psutil\nmp.set_start_method('fork')\n")
        result = run(run.write("main.py", source), scene, encoding="utf-8")
    assert (result.returncode, result.stdout) == (0, EXPECTED[scene]), result.stderr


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
