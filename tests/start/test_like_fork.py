"""A script written for fork gives the same results when its workers are spawned."""

import re
import textwrap
from pathlib import Path

import pytest

from ..support import METHODS, needs, succeeded, windows_only

PROGRAMS = Path(__file__).with_name("programs")
PRINTS = {
    "definitions.py": """\
        top level
        __main__ says hello
        ('__main__', 0.5, 2.0, Pair(left=1, right=2), {'size': 1}, True)
        (<Planet.EARTH: (6, 2)>, 3.0, True, 3, <Colour.RED: 'red'>)
        (Config(size=4, step=None, layers=[]), False, True)
        (True, True)
        (2, {'maze': <class '__main__.Maze'>}, True, ['parent'], (7, [1, 2], 4), 'Greedy')
        (6, 2, 6765, 'a pair', 'anything', 9, 0.13436424411240122)
        ('xml.dom.minidom', 'changed in another module')
        (True, {'rate': 5}, 8, ['a', 'b'])
        2
        found
        True True
        True
    """,
    "sharing.py": """\
        True True
        [[0.0, 0.0, 0.0], [0.0, 5.0, 0.0]] [5, 0, 9] [5, 0] [5, 0] False
        {'seen': ([[0.0, 3.0], [0.0, 0.0]], True, True)}
        finalized
    """,
}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("program", PRINTS)
def test_a_script_with_no_guard_prints_what_a_real_fork_prints(run, program, method):
    result = (run if method == "fork" else run.protected)(PROGRAMS / program, method)
    assert succeeded(result).splitlines() == textwrap.dedent(PRINTS[program]).strip().splitlines()


@pytest.mark.parametrize("method", METHODS)
def test_a_trainer_that_keeps_its_workers_starts_more_with_its_own_method(run, method):
    *error, scores = succeeded(run.protected(PROGRAMS / "keeps_its_workers.py", method)).splitlines()
    assert scores == "[1, 3]"
    assert ("can only join a child" if method == "fork" else "is its parent's Process") in " ".join(error)


def test_a_global_that_cannot_travel_is_an_error_only_where_it_is_used(run):
    printed = succeeded(run.protected(PROGRAMS / "globals_that_cannot_travel.py"))
    warning, size, errors = printed.split("\n", 2)
    assert "'table' (60 MB)" in warning and size == "60000000"
    assert "global 'state'" in errors and "state['agents'][0]\n    is a thread lock" in errors
    assert "Fix: Create the lock in the worker" in errors
    assert "global 'fragile'" in errors and "cannot be loaded" in errors


GUARDED = PROGRAMS / "guarded.py"


def test_a_guarded_script_is_spawned_as_ever_and_a_missing_global_names_the_option(run):
    result = run.protected(GUARDED, "spawn")
    printed = result.stdout
    assert sorted(re.findall(r"uses '(.*?)'.*like_fork=True", result.stderr)) == ["CONFIG", "Env.bonus"]
    assert printed.startswith("(1, 0, 'set up')\nname 'MEAN' is not defined\n")
    assert printed.count("like_fork=True") == 1 and printed.endswith("\n128\n")


@pytest.mark.parametrize("method", [each for each in METHODS if each != "fork"])
def test_like_fork_gives_a_guarded_scripts_workers_its_current_globals(run, method):
    result = run.protected("--like-fork", GUARDED, method)
    assert succeeded(result) == "(0.5, 2, 'set up')\n128\n128\n"


def test_a_crashed_process_names_the_option_too(run):
    assert run.protected(PROGRAMS / "missing_global.py").stderr.count("like_fork=True") == 1


def test_a_lambda_as_target_sees_the_parents_globals_and_keeps_its_pipe(run):
    assert succeeded(run.protected(PROGRAMS / "lambda_in_the_arguments.py")) == "top level\n6 kept\nend\n"


@windows_only
def test_fork_and_forkserver_can_be_asked_for_on_windows(run):
    run.write(
        "sets_fork.py", "import multiprocessing; multiprocessing.set_start_method('fork')\ndef f(): pass"
    )
    result = run.protected(run.copy(PROGRAMS / "asks_for_fork.py"))
    lines = [each for each in result.stdout.splitlines() if not each.startswith("warning")]
    assert lines[2:] == ["2", "2", "2", "1"] and "'LEVEL', which is not the parent's" in result.stderr
    assert "no start method 'fork'" in lines[0] and "no start method 'forkserver'" in lines[1]


POOL = """
import multiprocessing as mp, winsafe_mp
winsafe_mp.install()
print("once")
WORD = "caf\xe9"
def shout(_): return ascii(WORD.upper())

pool = mp.get_context("spawn").Pool(1); print(pool.apply(shout, [0])); pool.terminate()
"""


@pytest.mark.parametrize("how", ["-c", "-i", "-m", "package", "bom and crlf", "latin-1"])
def test_every_way_to_run_code_with_no_guard(run, how):
    saved = {"bom and crlf": POOL.replace("\n", "\r\n").encode("utf-8-sig")}
    saved["latin-1"] = f"# coding: latin-1{POOL}".encode("latin-1")
    escaped = POOL.encode("ascii", "backslashreplace")
    run.write("package/__main__.py", "").write_bytes(escaped)
    run.write("script.py", "").write_bytes(saved.get(how, escaped))
    if how == "-i":
        result = run(
            "-c", "import subprocess, sys; subprocess.run([sys.executable, '-qi'], stdin=open('script.py'))"
        )
        result.stderr = result.stderr.strip(">. \n")
    else:
        ways = {"-c": ["-c", escaped.decode()], "-m": ["-m", "script"], "package": ["-m", "package"]}
        result = run(*ways.get(how, ["script.py"]))
    assert succeeded(result) == "once\n'CAF\\xc9'\n"


@needs("torch")
def test_a_data_loader_with_no_guard_shares_only_shared_tensors(run):
    assert succeeded(run.protected(PROGRAMS / "data_loader.py")) == "[-1.0, -1.0]\n[1.0, 2.0] 0.0 False\n"


@needs("ipykernel", "jupyter_client")
def test_in_a_jupyter_kernel(run):
    cells = [
        "import multiprocessing as mp, winsafe_mp\nwinsafe_mp.install()\nmp.set_start_method('spawn')",
        "class Score:\n    def value(self): return BASE\nBASE, old = 1, Score()",
        "class Score:\n    def value(self): return 10 * BASE\nBASE = 2",
        "def play(score):\n    open('played', 'w').close()\n    return score, score.value(), old.value()",
        "with mp.Pool(1) as pool:\n    results = pool.map(play, [old, Score()])\n"
        "print([(type(each[0]) is Score, type(each[0]) is type(old), *each[1:]) for each in results])",
        "def fail():\n    return 1 / 0  # in a cell\n"
        "with mp.Pool(1) as pool:\n"
        "    pool.apply_async(fail, error_callback=lambda e: print(e.__cause__)).wait()",
    ]
    printed = run(PROGRAMS / "jupyter_cells.py", *cells, env={"IPYTHONDIR": str(run.folder)}).stdout
    assert printed.startswith("[(False, True, 2, 2), (True, False, 20, 2)]\n"), printed
    assert "return 1 / 0  # in a cell" in printed


def test_a_plain_guarded_start_loads_none_of_this(run):
    assert succeeded(run(PROGRAMS / "loaded_modules.py")) == "checksums differences guard source\n"
