"""A worker's import of own code repeats no effect outside the worker, and its module arrives whole."""

import os
import re

import pytest

from winsafe_mp._state.effects import runs_again

from ..support import REPOSITORY, needs, succeeded, windows_only
from .test_state import START, like_a_fork

TOOLS = """
import io, os, signal, socket, subprocess, sys, time, json
FIRST = int(os.environ.setdefault("FIRST", str(os.getpid())))
MARK = [sys.executable, "-S", "-c", "print(7); open('marks', 'a').write('x')"]
def mark(): open("marks", "a").write("x")
{}
json.later = lambda: "later"
"""
USE = "\nimport json, tools\nin_worker(lambda: print(tools.value, json.later()))\nprint(open('marks').read())"
STOPPED = re.compile(
    r"winsafe_mp: warning: a worker's import of .*tools\.py stopped at line \d+, which would (.*) again\..*\n"
)


@pytest.mark.parametrize(
    "lines",
    [
        "value = 7 + os.system('>>marks <nul set /p=x& exit 0' if os.name == 'nt' else 'printf x >> marks')",
        "mark(); value = 7 * bool(subprocess.check_output('hostname').strip())",
        "mark(); value = 7 * bool(subprocess.Popen(['hostname'], stdout=-1).communicate()[0])",
        "mark(); value = 7; os.system(''); time.sleep(0.01)",
        "value = 7 + subprocess.check_call(MARK, stdout=subprocess.DEVNULL)",
        "import platform; mark(); value = 7 * bool(platform.platform() + platform.processor())",
        "import tempfile; mark(); tempfile.TemporaryFile().close(); value = 7",
        "mark(); raw = io.FileIO('marks'); value = 7 * isinstance(raw, io.FileIO); raw.close()",
        "import multiprocessing as mp; mark(); value = mp.get_context('spawn').RawValue('i', 7).value",
        "mark(); value = 7; [each.close() for each in socket.socketpair()]",
        "mark(); value = 7\nwith socket.socket() as free: free.bind(('127.0.0.1', 0))",
        "import mmap; mark(); value = 7 * isinstance(None, mmap.mmap | None) * issubclass(*[io.FileIO] * 2)",
        "mark(); value = 7\ndef poll():\n"
        "    while not subprocess.check_output([*MARK[:3], 'print(1)']): pass\n"
        "import threading; (thread := threading.Thread(target=poll)).start(); thread.join()",
        "mark(); value = 7; import warnings\n"
        "warnings.filterwarnings('ignore', module='tools'); import outdated",
    ],
)
def test_what_has_a_harmless_answer_is_skipped_in_silence(run, lines):
    files = {"tools.py": TOOLS.format(lines), "main.py": f"sys.path.append('site-packages'){USE}"}
    files["site-packages/outdated.py"] = "import warnings\nwarnings.warn('old', FutureWarning, 2)"
    like_a_fork(run, files, ["7 later", "x"])


@pytest.mark.parametrize(
    "call",
    [
        "subprocess.call('git cat-file -e no-such-thing', shell=True, stdout=-3, stderr=-3)",
        "subprocess.run('git cat-file -e no-such-thing', shell=True, stdout=-3, stderr=-3).returncode",
        "os.system('git cat-file -e no-such-thing >{nowhere} 2>&1')",
    ],
)
def test_a_command_that_only_asks_gives_its_real_exit_code(run, call):
    call = call.format(nowhere=os.devnull)
    tools = f"import json, os, subprocess\njson._is_missing = bool({call})"
    main = "import json, tools\nin_worker(lambda: print(vars(json)['_is_missing']))"
    like_a_fork(run, {"tools.py": tools, "main.py": main}, ["True"])
    if call.startswith("os.system"):  # That flag puts another function in its place.
        like_a_fork(run, {"tools.py": tools, "main.py": main}, ["True"], "--like-linux")


@pytest.mark.parametrize(
    "call",
    [
        "subprocess.check_output(MARK, text=True)",
        "subprocess.run(MARK, capture_output=True, check=True).stdout.decode()",
    ],
)
def test_a_program_whose_output_is_read_is_skipped_with_one_warning(run, call):
    run.write("tools.py", TOOLS.format(f"value = {call}.strip()"))
    result = run.protected(run.write("main.py", START + USE), "spawn")
    (warning,) = result.stderr.splitlines()
    assert result.stdout == "7 later\nx\n" and "tools.py does not run the program of line 5" in warning


@pytest.mark.parametrize(
    ("effect", "lines"),
    [
        ("start a program", "value = int(subprocess.Popen(MARK, stdout=subprocess.PIPE).communicate()[0])"),
        ("start a program", "import launcher; value = launcher.start(MARK)"),
        (
            "wait for something outside",
            "value = 7; subprocess.call(MARK, stdout=-3)\nwhile os.getpid() != FIRST: time.sleep(1)",
        ),
        ("read input", "mark(); value = 7\nwhile os.getpid() != FIRST:\n    try: input()\n    except: pass"),
        ("send a signal", "mark(); value = 7\nif os.getpid() != FIRST: os.kill(FIRST, signal.SIGTERM)"),
        (
            "send a signal",
            "import psutil; mark(); value = 7\nif os.getpid() != FIRST: psutil.Process(FIRST).kill()",
        ),
        ("write a file", "value = 6 + io.FileIO('marks', 'a').write(b'x')"),
        ("write a file", "import launcher; launcher.mark(); value = 7"),
        (
            "write a file",
            "from multiprocessing.pool import ThreadPool\n"
            "with ThreadPool(1) as pool: value = 6 + pool.apply(lambda: io.FileIO('marks', 'a').write(b'x'))",
        ),
        (
            "start a program",
            "from multiprocessing.pool import ThreadPool\ndef task():\n    while True:\n"
            "        try: return subprocess.call(MARK, stdout=-3)\n        except Exception: pass\n"
            "with ThreadPool(1) as pool: value = 7 + pool.apply(task)",
        ),
        *(
            (
                "start a program",
                f"import queue, threading; done = {made}\n"
                f"def job(): subprocess.call(MARK, stdout=-3); {tell}\n"
                f"threading.Thread(target=job).start(); {wait}; value = 7",
            )
            for made, tell, wait in (
                ("threading.Event()", "done.set()", "done.wait()"),
                ("queue.Queue()", "done.put(0)", "done.get()"),
            )
        ),
        ("read input", "mark(); value = 7; sys.stdin.readline()"),
        ("read input", "mark()\ntry: input()\nexcept EOFError: value = 7"),
        (
            "use a connection, or wait for something outside",
            "server = socket.create_server(('127.0.0.1', 0)); mark()\nwhile True:\n"
            "    try:\n        with socket.socket() as client: client.connect(server.getsockname()); break\n"
            "    except: time.sleep(1)\nvalue = 7",
        ),
        (
            "open named shared memory",
            "import atexit; from multiprocessing.shared_memory import SharedMemory; mark()\n"
            "block = SharedMemory(f'test{FIRST}', True, 8); atexit.register(block.unlink); value = 7",
        ),
        pytest.param(
            "open named shared memory",
            "import mmap; mark(); mmap.mmap(-1, 8, f'test{FIRST}').close(); value = 7",
            marks=windows_only,
        ),
    ],
)
def test_any_other_effect_stops_the_import_and_the_module_is_filled(run, effect, lines):
    launcher = """
        import subprocess
        from io import FileIO
        def start(command): return int(subprocess.check_output(command))
        def mark(): FileIO("marks", "a").write(b"x")
    """
    run.write("site-packages/launcher.py", launcher)
    run.write("tools.py", TOOLS.format(lines))
    script = run.write("main.py", f"import sys; sys.path.append('site-packages'){START}{USE}")
    result = run.protected(script, "spawn")
    assert (result.returncode, result.stdout) == (0, "7 later\nx\n"), result.stderr
    assert STOPPED.fullmatch(result.stderr)[1] in effect


@needs("gymnasium")
def test_a_library_that_was_loaded_before_own_code_repeats_no_effect(run):
    """A vector env's worker has NumPy, and here `early`, before it imports own code. So has a spare."""
    run.write("site-packages/early.py", "from os import remove\ndef clear(): remove('old')")
    run.write("site-packages/sitecustomize.py", "import early")
    run.write("old", "")
    tools = """
        import early, gymnasium, numpy as np
        np.savetxt("returns", [0], "%d"); early.clear()
        def make(): return gymnasium.make("CartPole-v1")
    """
    run.write("tools.py", tools)
    source = """
        import os, pathlib, tools
        from winsafe_mp.gymnasium import AsyncVectorEnv
        pathlib.Path("old").touch()
        with open("returns", "a") as file: print(1, file=file)
        AsyncVectorEnv([tools.make], context="spawn").close()
        print(pathlib.Path("returns").read_text().split(), os.path.exists("old"))
    """
    paths = os.pathsep.join(map(str, [run.folder / "site-packages", REPOSITORY]))
    result = run.protected("--like-fork", run.write("main.py", source), env={"PYTHONPATH": paths})
    assert succeeded(result) == "['0', '1'] True\n"


def test_a_library_keeps_no_stand_in_of_a_class(run):
    files = {
        "site-packages/rec/__init__.py": "from io import FileIO",
        "site-packages/rec/exact.py": "from . import FileIO\nKINDS = [FileIO]",
        "tools.py": "import rec\nimport rec.exact",
        "main.py": "sys.path.append('site-packages'); import io, tools\n"
        "in_worker(lambda: print(tools.rec.FileIO is tools.rec.exact.KINDS[0] is io.FileIO))",
    }
    like_a_fork(run, files, ["True"])


@pytest.mark.parametrize(
    ("command", "only_asks"),
    [
        ("git log > /dev/null", True),
        ("git log > code.txt", False),
        ("git log --output=code.txt", False),
        ("git diff --quiet", False),
    ],
)
def test_a_command_that_writes_a_file_or_checks_the_tree_does_not_run_again(command, only_asks):
    assert runs_again(os.system, command, {}) == only_asks


@pytest.mark.parametrize(("module", "printed"), [("sqlite3.dbapi2", "2"), ("sqlite3", "refused")])
def test_a_database_that_a_library_keeps_open_loses_no_row_in_silence(run, module, printed):
    tracker = f"""
        import functools, {module}
        connection = functools.cache(lambda: {module}.connect("runs.db", isolation_level=None))
        def run(sql): return connection().execute(sql).fetchall()
    """
    run.write("site-packages/tracker.py", tracker)
    run.write("tools.py", "import tracker\ntracker.run('create table if not exists r (x)')")
    source = """import sqlite3, tools, tracker
def add():
    try: tracker.run("insert into r values (1)")
    except sqlite3.OperationalError: print("refused")
add(); in_worker(add); print(len(tracker.run("select * from r")))"""
    script = run.write("main.py", f"import sys; sys.path.append('site-packages'){START}{source}")
    assert run.protected("--like-fork", script, "spawn").stdout.split()[0] == printed


def test_a_stop_ends_one_module_and_what_it_would_have_imported_is_there(run):
    run.write("site-packages/plugin.py", "import json\njson._plugged = True")
    run.write("pack/__init__.py", "from . import tools\nimport hashlib\nnative = hashlib.md5()")
    run.write(
        "pack/tools.py",
        "import io\nio.FileIO('log', 'w').close()\nimport xml.dom.minidom, plugin\ndel plugin",
    )
    source = (
        "import json, pack\nfrom pack import tools\n"
        "in_worker(lambda: print(tools.xml.dom.minidom.__name__, json._plugged, pack.native.name))"
    )
    script = run.write("main.py", f"import sys; sys.path.append('site-packages'){START}{source}")
    result = run.protected(script, "spawn")
    assert result.stdout == "xml.dom.minidom True md5\n" and STOPPED.fullmatch(result.stderr)


def test_calls_that_a_worker_inherits_the_effect_of_are_not_made_again(run):
    tools = """
        import fcntl, os, signal
        os.nice(5); os.setpgrp(); signal.alarm(500)
        lock = open(__file__); fcntl.flock(lock, fcntl.LOCK_EX)
    """
    main = (
        "import os, signal, tools\nnice, group = os.nice(0), os.getpgrp()\n"
        "in_worker(lambda: print(os.nice(0) == nice, os.getpgrp() == group, signal.alarm(0)))"
    )
    like_a_fork(run, {"tools.py": tools, "main.py": main}, ["True True 0"], "--like-linux")


@pytest.mark.parametrize(
    "made",
    [
        "np.memmap('table', 'u1', 'w+', shape=10**7)",
        "np.lib.format.open_memmap('table', 'w+', 'u1', (10**7,))",
    ],
)
def test_a_memmap_takes_no_scratch_file_of_its_size(run, made):
    tools = f"""
        import json, os, pathlib, tempfile, numpy as np
        table = {made}; table[:] = 1
        found = pathlib.Path(tempfile.gettempdir()).rglob('*')
        json._on_disk = sum(os.path.getsize(each) for each in found if os.path.isfile(each))
    """
    main = """
import json, tools
tools.table[0] = 5
def work(): tools.table[1] = 6; print(tools.table[0], json._on_disk < 10**6)
in_worker(work); print(tools.table[1])"""
    like_a_fork(run, {"tools.py": tools, "main.py": main}, ["5 True", "6"])


CLASSES = """
import abc, collections, ctypes, dataclasses, enum, functools, io, typing
io.FileIO("log", "w").close()
T = typing.TypeVar("T"); K = typing.TypeVar("K", int, str); P = typing.ParamSpec("P")
Step = typing.NewType("Step", int)
Pairs = list[tuple[T, K]]
class Buffer(typing.Generic[T]):
    def __init__(self, items: list[T]): self.items = items
class Ints(Buffer[int]): pass
class Policy(typing.Protocol[P]):
    def act(self): ...
@typing.runtime_checkable
class Sized(typing.Protocol):
    def __len__(self): ...
class Row(typing.NamedTuple):
    size: int = 1
class Info(typing.TypedDict, total=False):
    lives: int
@dataclasses.dataclass(frozen=True, slots=True)
class Spec(typing.Generic[T]):
    size: T
    tags: list = dataclasses.field(default_factory=list)
class Keys(enum.IntFlag):
    A = 1; B = 2
class Base(abc.ABC):
    def __init_subclass__(cls, title): cls.name = title
    @abc.abstractmethod
    def step(self): ...
class Maze(Base, title="maze"):
    @functools.cached_property
    def step(self): return 3
class Point(ctypes.Structure):
    _fields_ = [("x", ctypes.c_int)]
class Missing:
    def __reduce__(self): return "MISSING"
MISSING, Pair = Missing(), collections.namedtuple("Pair", "a b")
@functools.singledispatch
def show(value): return "any"
@show.register
def _(value: int): return "int"
made = Ints([1]), Row(), Spec(2), Keys.A | Keys.B, Maze(), Point(4), Pair(5, 6), MISSING
def use():
    ints, row, spec, keys, maze, point, pair, missing = made
    print(ints.items, Buffer[str]("a").items, Step(1), Pairs[int, str], isinstance([], Sized), Info(lives=1))
    print(row._replace(size=2), dataclasses.asdict(spec), int(keys), maze.name, maze.step, point.x, pair.b)
    print(missing is MISSING, show(1), show(""), Buffer.__parameters__ == (T,))
"""


def test_the_classes_of_a_module_whose_import_has_stopped(run):
    run.write("tools.py", CLASSES)
    script = run.write("main.py", f"{START}import tools\ntools.use()\nin_worker(tools.use)")
    result = run.protected(script, "spawn")
    lines = result.stdout.splitlines()
    assert STOPPED.fullmatch(result.stderr) and len(lines) == 6 and lines[:3] == lines[3:], result.stderr


@needs("torch")
def test_a_network_of_a_module_whose_import_has_stopped(run):
    tools = """
        import io, torch
        io.FileIO("log", "w").close()
        class Net(torch.nn.Linear):
            @torch.no_grad()
            def act(self): return self(torch.ones(1)).item()
        net = Net(1, 1)
    """
    run.write("tools.py", tools)
    script = run.write(
        "main.py", f"{START}import tools\nprint(tools.net.act())\nin_worker(lambda: print(tools.net.act()))"
    )
    first, second = run.protected(script, "spawn").stdout.split()
    assert first == second


@pytest.mark.parametrize(
    ("made", "use"),
    [
        ("type({}.keys())", "isinstance(1, odd)"),
        ("maker.make()", "odd.size"),
        ("type(maker.make())", "odd()"),
    ],
)
def test_what_cannot_be_sent_or_loaded_fails_only_where_it_is_used(run, made, use):
    run.write(
        "site-packages/maker.py",
        "def make():\n    globals()['Made'] = type('Made', (), {'size': 1})\n    return Made()",
    )
    source = f"import maker\nodd = {made}\nin_worker(print, 'unused')\nin_worker(lambda: {use})"
    result = run.protected(
        run.write("main.py", f"import sys; sys.path.append('site-packages'){START}{source}"), "spawn"
    )
    assert result.stdout == "unused\n" and "A worker used the global 'odd'" in result.stderr


def test_an_object_of_the_import_stands_in_only_while_the_parents_looks_the_same(run):
    run.write("tools.py", "import hashlib\ndigest = hashlib.md5(b'a')")
    show = "in_worker(lambda: print(tools.digest.hexdigest()[:4]))"
    script = run.write("main.py", f"{START}import tools\n{show}\ntools.digest.update(b'b')\n{show}")
    result = run.protected(script, "spawn")
    assert result.stdout == "0cc1\n" and "A worker used the global 'tools.digest'" in result.stderr


def test_a_native_library_that_the_parent_has_called_is_still_the_imports(run):
    tools = "import ctypes, os\nlibrary = ctypes.CDLL('ucrtbase' if os.name == 'nt' else None)"
    main = "import tools\ntools.library.abs(-1)\nin_worker(lambda: print(tools.library.abs(-3)))"
    like_a_fork(run, {"tools.py": tools, "main.py": main}, ["3"])


def test_a_wait_for_a_thread_that_lives_outlasts_the_end_of_another(run):
    lines = """import threading; mark(); ready = threading.Event()
(monitor := threading.Thread(target=lambda: os.system(''))).start(); monitor.join()
(loader := threading.Timer(2.5, ready.set)).start(); ready.wait(); loader.join(); value = 7"""
    like_a_fork(run, {"tools.py": TOOLS.format(lines), "main.py": USE}, ["7 later", "x"])


def test_a_thread_of_the_import_still_sleeps_after_a_program_was_skipped(run):
    tools = """
        import os, threading, time
        os.system("")
        def watch(): time.sleep(500); os._exit(3)
        (thread := threading.Thread(target=watch, daemon=True)).start(); thread.join(0.2)
    """
    run.write("tools.py", tools)
    result = run.protected(run.write("main.py", f"{START}import tools\nin_worker(print, 'ok')"), "spawn")
    assert (result.returncode, result.stdout) == (0, "ok\n")
