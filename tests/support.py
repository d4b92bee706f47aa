"""Real processes and real file holders for the tests. Deadlines only end a hang; events order things."""

import contextlib
import importlib.util
import os
import re
import subprocess
import sys
import tempfile
import textwrap
import time
import uuid
from multiprocessing import get_all_start_methods
from pathlib import Path

import psutil
import pytest

DEADLINE = 150
WINDOWS = sys.platform == "win32"
METHODS = sorted(get_all_start_methods())
RUN = ("-m", "winsafe_mp", "run")
SHARED_PROGRAMS = Path(__file__).with_name("programs")
REPOSITORY = Path(__file__).parents[1]
LIKE_CONDA = "import os; vars(os).pop('memfd_create', None); vars(os).pop('pidfd_open', None)"
_SPEED_NOTE = re.compile(r"winsafe_mp: note: most of this run's time has gone to new workers .*\n")

if WINDOWS:
    from winsafe_mp._win32 import under_wine

    from .wine_environment import environment_of

    WINE = under_wine()
else:
    WINE = False

windows_only = pytest.mark.skipif(not WINDOWS, reason="only Windows lets a program hold a file")
posix_only = pytest.mark.skipif(WINDOWS, reason="needs fork or POSIX signals")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
real_windows_only = pytest.mark.skipif(not WINDOWS or WINE, reason="Wine lacks this part of Windows")
needs_dill = pytest.mark.skipif(sys.version_info >= (3, 15), reason="dill does not work on Python 3.15")


def needs(*modules):
    missing = [name for name in modules if importlib.util.find_spec(name) is None]
    return pytest.mark.skipif(bool(missing), reason=f"not installed: {missing}")


def _result(process, out, err):
    """Move the note on slow starts to `speed_notes`: on a busy machine, any program may get it."""
    result = subprocess.CompletedProcess(process.args, process.returncode, out, _SPEED_NOTE.sub("", err))
    result.speed_notes = _SPEED_NOTE.findall(err)
    return result


class Runner:
    """Runs Python programs in a folder of their own, and checks that they leave nothing behind."""

    def __init__(self, folder):
        self.folder, self.token = folder / "work", uuid.uuid4().hex
        self.folder.mkdir()
        self.temp = Path(tempfile.mkdtemp())  # Short, or a fork server's socket would not fit in it.
        self.paths = [REPOSITORY, SHARED_PROGRAMS]

    def write(self, name, source):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(source).lstrip("\n"), encoding="utf-8")
        return path

    def copy(self, program, name="script.py"):
        """Put a program in the folder, for a test that needs it under a name or beside other files."""
        return self.write(name, program.read_text("utf-8"))

    def at_each_start(self, source):
        """Have every later interpreter, a worker's too, run `source` first."""
        self.paths.insert(0, self.write("site/sitecustomize.py", source).parent)

    def start(self, *arguments, env=None, cwd=".", python=sys.executable, **options):
        environment = {
            **{name: value for name, value in os.environ.items() if not name.endswith("_THREADS")},
            **dict.fromkeys(("TMP", "TEMP", "TMPDIR"), str(self.temp)),
            "PYTHONPATH": os.pathsep.join(map(str, self.paths)),
            "PYTHONUNBUFFERED": "1",
            "PYTHON_COLORS": "0",
            "WINSAFE_TEST_RUN": self.token,
            **(env or {}),
        }
        with open(self.folder.parent / "stdin", "a+") as nothing:
            return subprocess.Popen(
                [python, *map(str, arguments)],
                cwd=self.folder / cwd,
                env=environment,
                stdin=nothing,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                errors="backslashreplace",
                **options,
            )

    def finish(self, process):
        out, err = process.communicate(timeout=DEADLINE)
        assert self.survivors(within=10) == []
        return _result(process, out, err)

    def __call__(self, *arguments, **options):
        return self.finish(self.start(*arguments, **options))

    def together(self, commands):
        """Run programs that mostly wait, all at once."""
        processes = [self.start(*each) for each in commands]
        outputs = [each.communicate(timeout=DEADLINE) for each in processes]
        assert self.survivors(within=10) == []
        return [_result(each, *output) for each, output in zip(processes, outputs, strict=True)]

    def script(self, source, *arguments, **options):
        return self(self.write("script.py", source).name, *arguments, **options)

    def protected(self, *arguments, **options):
        return self(*RUN, *arguments, **options)

    def survivors(self, within=0):
        deadline = time.monotonic() + within
        while (found := list(self._running())) and time.monotonic() < deadline:
            psutil.wait_procs(found, timeout=0.05)
        return found

    def kill_survivors(self):
        for each in self.survivors():
            # A daemon ends with its parent, and a venv's Python with its launcher.
            with contextlib.suppress(psutil.NoSuchProcess):
                each.kill()

    def _running(self):
        for pid in psutil.pids():
            try:
                process = psutil.Process(pid)
                if WINE:
                    mine = f"WINSAFE_TEST_RUN={self.token}" in environment_of(pid)
                else:
                    mine = process.environ().get("WINSAFE_TEST_RUN") == self.token
                if mine and not any("conhost" in each.lower() for each in process.cmdline()[:1]):
                    yield process
            except (psutil.Error, OSError, SystemError):
                continue  # It has just ended, or is someone else's. macOS can say so with a SystemError.

    def leftovers(self):
        return sorted(path.name for path in self.temp.iterdir())


def succeeded(result):
    """Assert a quiet success, and return what was printed."""
    assert (result.returncode, result.stderr) == (0, ""), result.stdout + result.stderr
    return result.stdout


def wait_for_line(run, parent, words):
    """Read stderr while the parent still runs, then kill it. Return the lines as far as `words`."""
    lines = [""]
    while words not in lines[-1]:
        lines.append(parent.stderr.readline())
        assert lines[-1], f"it ended without {words!r}"
    run.kill_survivors()
    run.finish(parent)
    return lines


def interrupted(run, *arguments):
    """Run a program on a console of its own, so that Ctrl-C reaches it and its workers alone."""
    alone = {"creationflags": subprocess.CREATE_NO_WINDOW} if WINDOWS else {"start_new_session": True}
    return run(SHARED_PROGRAMS / "ctrl_c.py", *arguments, **alone)
