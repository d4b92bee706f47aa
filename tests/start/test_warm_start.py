"""Spare processes give the results of a cold start, and are never used once they could differ from one."""

from pathlib import Path

import psutil
import pytest

from ..support import succeeded

PROGRAMS = Path(__file__).with_name("programs")


@pytest.fixture
def warm(run):
    run.copy(PROGRAMS / "noting_library.py", "site-packages/library.py")
    run.copy(PROGRAMS / "warm.py", "main.py")

    def go(*scene, flags=("--warm-start",)):
        return run.protected(*flags, "main.py", *scene)

    return go


@pytest.mark.parametrize("flags", [[], ["--like-fork"]])
def test_a_spare_is_used_once_and_gives_what_a_cold_start_gives(warm, flags):
    *lines, unused = succeeded(warm("reuse", flags=["--warm-start", *flags])).splitlines()
    assert not psutil.pid_exists(int(unused))
    assert len(lines) <= 4 and (flags or len(lines) == 4)  # The unused spare has printed nothing.


def test_a_spare_imports_the_libraries_of_a_script_with_no_guard(warm, run):
    # Like torch, a package of this name is imported only when the parent's state needs it.
    run.write("site-packages/optuna.py", "import library")
    source = (PROGRAMS / "warm.py").read_text().replace('if __name__ == "__main__":', "if True:")
    run.write("main.py", source.replace("import library", "import optuna; library = optuna.library"))
    succeeded(warm("reuse"))


def test_a_spare_does_not_hold_a_folder_that_the_program_has_left(warm):
    succeeded(warm("leave"))


@pytest.mark.parametrize("change", ["variable", "folder", "path", "death"])
def test_a_spare_that_differs_or_is_dead_is_not_used(warm, change):
    succeeded(warm("differ", change))


@pytest.mark.parametrize(
    "lines", ["import settings; settings.value = 'set'; import reader", "import front; import reader"]
)
def test_a_library_that_reads_a_setting_at_import_gets_that_of_a_cold_start(warm, run, lines):
    run.write("site-packages/settings.py", "value = 'default'")
    run.write("site-packages/front.py", "import settings\nsettings.value = 'set'\nimport reader")
    reader = """
        import multiprocessing, settings, sys
        SEEN = settings.value, multiprocessing.current_process().name != "MainProcess"
        write = sys.stdout.write
    """
    run.write("site-packages/reader.py", reader)
    run.write("main.py", (PROGRAMS / "warm.py").read_text().replace("if __name__", f"{lines}\nif __name__"))
    printed = succeeded(warm("show")).splitlines()
    assert [each for each in printed if "library" not in each] == ["('set', True)"] * 2


def test_a_pool_gets_as_many_spares_as_it_had_workers(warm):
    succeeded(warm("pool"))


def test_a_failure_of_a_warm_worker_is_reported_as_ever(warm):
    result = warm("failure")
    assert result.returncode == 1 and "WorkerDied" in result.stderr and ", in work\n" in result.stderr
    assert "spare" not in result.stderr


def test_a_spare_ends_with_a_parent_that_is_killed(warm):
    result = warm("killed")
    assert result.stdout.split()[-1].isdigit()  # The output has ended, which a living spare would keep open.


def test_without_the_flag_one_note_names_it(warm):
    # The imports must be most of the run, also where a busy machine takes seconds to start Python.
    result = warm("slow", 5, flags=["--stall-report=60"])
    assert ["--warm-start" in each for each in result.speed_notes] == [True]


def test_a_stall_report_says_in_a_line_that_a_worker_is_importing(warm):
    result = warm("slow", 1, flags=["--stall-report=2"])
    assert "It is importing library." in result.stderr and "importlib" not in result.stderr
