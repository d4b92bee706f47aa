"""What a worker that starts like a fork has of its parent's state. A real fork is the oracle."""

from pathlib import Path

import pytest

from ..support import METHODS, RUN, needs, succeeded

PROGRAMS = Path(__file__).with_name("programs")

START = """
import multiprocessing as mp, sys
from tests.state.programs.workers import in_worker
mp.set_start_method(sys.argv[1], force=True)
"""


def like_a_fork(run, files, expected, *flags):
    """Run `main.py` under a real fork and under ours, each in a folder of its own.

    `files` maps each name to a program's path or to a short text. A text for `main.py` follows `START`.
    """
    for method in ["spawn", *(["fork"] if "fork" in METHODS else [])]:
        for name, source in files.items():
            if isinstance(source, Path):
                run.copy(source, f"{method}/{name}")
            else:
                run.write(f"{method}/{name}", START + source if name == "main.py" else source)
        result = run(*(() if method == "fork" else (*RUN, *flags)), "main.py", method, cwd=method)
        assert succeeded(result).splitlines() == expected, method


def test_the_state_of_own_modules_however_it_was_changed(run):
    like_a_fork(
        run,
        {"config.py": PROGRAMS / "own_config.py", "main.py": PROGRAMS / "changes_own_config.py"},
        ["True 2 {'size': 3} ['Maze'] 5", "70 0"],
    )


def test_a_workers_import_leaves_files_and_output_alone(run):
    expected = ["imported", "['parent', 'worker'] ['parent', 'worker'] [4 5]", "['last.txt']"]
    like_a_fork(
        run,
        {"outputs.py": PROGRAMS / "own_outputs.py", "main.py": PROGRAMS / "uses_own_outputs.py"},
        expected,
        "--like-fork",
    )


def test_the_table_of_libraries(run):
    like_a_fork(run, {"main.py": PROGRAMS / "library_settings.py"}, ["249 raise 5", '"patched"'])


def test_more_settings_of_libraries(run):
    like_a_fork(
        run,
        {"main.py": PROGRAMS / "more_library_settings.py"},
        ['3210 {"a": 2, "b": 1} [0 1]', "set 7", "reduced"],
    )


@needs("absl", "pandas", "torch")
def test_flags_and_options_and_an_optimizers_own_attributes(run):
    like_a_fork(run, {"main.py": PROGRAMS / "flags_and_options.py"}, ["2.0 1 4", "True"])


def test_objects_that_pickle_would_change(run):
    expected = ["['maze'] True 2 m ['b', 'c'] t", "{'seen': 1} {'lives': 1} test 1 ['new'] {'new': 1} [5 5]"]
    like_a_fork(
        run, {"things.py": PROGRAMS / "odd_things.py", "main.py": PROGRAMS / "uses_odd_things.py"}, expected
    )


@pytest.mark.parametrize(
    "line",
    [
        "sys.stdout = io.TextIOWrapper(sys.stdout.buffer, encoding='utf-8')",
        "sys.stdout = io.TextIOWrapper(sys.stdout.detach(), encoding='utf-8')",
        "sys.stdout = os.fdopen(sys.stdout.fileno(), 'w', 1)",
        "sys.stdout = codecs.getwriter('utf-8')(sys.stdout.detach())",
        "os.rmdir(tempfile.mkdtemp())",
        "sqlite3.connect('runs.db').close()",
    ],
)
def test_an_import_that_wraps_the_output_or_opens_files_in_its_own_way(run, line):
    tools = f"import codecs, io, os, sqlite3, sys, tempfile\n{line}\nprint('once', flush=True)"
    like_a_fork(
        run, {"tools.py": tools, "main.py": "import tools\nin_worker(print, 'worker')"}, ["once", "worker"]
    )


def test_an_import_that_redirects_the_descriptor_of_the_output(run):
    run.write("tools.py", "import os\nlog = open('log.txt', 'w')\nos.dup2(log.fileno(), 1)")
    script = run.write("main.py", f"{START}import tools\nin_worker(print, 'worker')")
    succeeded(run.protected(script, "spawn"))
    assert (script.parent / "log.txt").read_text() == "worker\n"


def test_a_generator_that_nobody_seeded_is_fresh_in_each_worker(run):
    # NumPy makes its global generator only at the first use, so the parent draws too.
    source = "import numpy as np\nnp.random.rand()\nfor _ in 'ab': in_worker(lambda: print(np.random.rand()))"
    assert len(set(succeeded(run.protected(run.write("main.py", START + source), "spawn")).split())) == 2


@needs("torch", "tensorboard")
def test_an_agent_keeps_its_gradients_and_its_writer_fails_only_where_it_is_used(run):
    printed = succeeded(run.protected(PROGRAMS / "agent_with_a_writer.py", "spawn"))
    assert printed.startswith("tensor([3.]) torch.float64\n") and "<the Agent>.writer\n" in printed
    assert "event_writer" not in printed


@needs("gymnasium")
def test_an_env_that_pickles_only_its_arguments_keeps_its_state(run):
    like_a_fork(run, {"main.py": PROGRAMS / "ez_pickle.py"}, ["9"])


def test_an_installed_package_can_count_as_own_code(run):
    run.write("site-packages/learner.py", "RATE = 1")
    source = "import learner\nlearner._rate = [2]\nin_worker(lambda: print(vars(learner).get('_rate')))"
    script = run.write("main.py", f"import sys; sys.path.append('site-packages'){START}{source}")
    assert "--own-package learner" in run.protected(script, "spawn").stderr
    assert succeeded(run.protected("--own-package", "learner", script, "spawn")) == "[2]\n"


@pytest.mark.parametrize("launcher", ["pdb", "idle"])
def test_a_script_with_no_guard_under_a_launcher(run, launcher):
    source = (
        f"import winsafe_mp; winsafe_mp.install(){START}print('once')\nin_worker(lambda: print('worker'))"
    )
    script = run.write("main.py", source)
    if launcher == "pdb":
        result = run("-m", "pdb", "-c", "continue", "-c", "quit", script, "spawn")
    else:  # IDLE runs the script in the globals of its own `__main__`, whose first frame is still there.
        code = f"__file__ = {str(script)!r}; exec(compile(open(__file__).read(), __file__, 'exec'))"
        result = run("-c", code, "spawn")
    assert succeeded(result).startswith("once\nworker\n")


# A plain spawn


def test_a_plain_spawn_names_each_global_that_differs_once(run):
    run.write("config.py", "settings = {'lr': 1}")
    result = run.protected(run.copy(PROGRAMS / "changed_globals.py", "main.py"))
    assert result.stdout == "(1, 0)\n"
    lines = sorted(result.stderr.splitlines())
    assert len(lines) == 2 and "'config.settings'" in lines[0] and "'steps'" in lines[1]
    assert all("like_fork=True" in each for each in lines)


@pytest.mark.parametrize("work", ["changes_another_part", "imports_the_module", "imports_the_name"])
def test_a_difference_is_named_though_the_worker_changes_another_part_or_imports_late(run, work):
    run.write("config.py", "settings = {'lr': 1}")
    result = run.protected(run.copy(PROGRAMS / "reads_a_changed_setting.py", "main.py"), work)
    assert result.stdout == "1 1\n" and result.stderr.count("settings', which is not the parent's") == 1


@pytest.mark.parametrize("flags", [[], ["--like-fork"]])
def test_a_start_keeps_no_pipe_end_that_the_program_drops(run, flags):
    assert succeeded(run.protected(*flags, PROGRAMS / "dropped_pipe_end.py", "spawn")) == "None\n"


def test_a_healthy_spawn_gets_no_warning(run):
    assert succeeded(run.protected(PROGRAMS / "healthy_spawn.py")) == "[1]\n"


def test_an_object_that_forwards_its_attributes_and_a_view_of_shared_memory_arrive(run):
    assert succeeded(run.protected(PROGRAMS / "proxy_and_view.py", "spawn")) == "[4.]\n"


@pytest.mark.parametrize("launcher", ["package", "pytest"])
def test_a_start_that_needs_nothing_of_a_package_run_by_name_is_a_plain_spawn(run, launcher):
    run.write("package/__init__.py", "")
    run.copy(PROGRAMS / "pool_in_a_package.py", "package/test_tasks.py")
    run.write("package/__main__.py", "from .test_tasks import test_it\ntest_it()")
    result = run.protected(
        "-m", launcher, *(["-q", "-p", "no:cacheprovider"] if launcher == "pytest" else [])
    )
    assert result.returncode == 0, result.stdout + result.stderr
