"""Large arrays are one copy in shared memory, and behave as after a fork."""

from pathlib import Path

import pytest

from ..support import LIKE_CONDA, linux_only, needs, succeeded
from .test_state import like_a_fork

PROGRAMS = Path(__file__).with_name("programs")


def test_a_write_stays_its_writers_and_a_later_worker_sees_the_parents_change(run):
    first = ["0.0 10.0 0.0 True", "10.0"]
    like_a_fork(
        run,
        {"main.py": PROGRAMS / "writes_to_a_table.py"},
        [*first, *first, "1.0 11.0 1.0 True", "11.0", "1.0"],
    )


@needs("torch", "pandas")
def test_tensors_and_frames(run):
    like_a_fork(
        run, {"main.py": PROGRAMS / "tensors_and_frames.py"}, [*["[2.0, 1.0] False [3, 1]"] * 2, "1.0 0"]
    )


@linux_only
@pytest.mark.parametrize("build", ["", LIKE_CONDA], ids=["this build", "like conda's"])
def test_workers_share_one_segment_which_goes_with_the_last_of_them(run, build):
    run.at_each_start(build)
    assert succeeded(run.protected(PROGRAMS / "counts_segments.py", "spawn")) == "1\n0\n"


def test_short_of_shared_memory_arrays_are_copied(run):
    assert succeeded(run.protected(PROGRAMS / "no_room.py", "spawn")) == "2000000.0\n"


def test_each_env_has_its_own_copy_of_what_its_factory_captures(run):
    assert succeeded(run(PROGRAMS / "captured_table.py")) == "(2, 2, 2)\n"


def test_a_manager_imports_the_programs_code_only_for_an_object_of_it(run):
    run.write("site-packages/heavy.py", "import os\nopen(f'{os.getpid()}.imported', 'w').close()")
    script = run.copy(PROGRAMS / "manager_imports.py", "main.py")
    assert succeeded(run.protected(script, "spawn")) == "1 1\n3 2\n"


def test_a_managers_pool_has_the_parents_state_and_a_record_array_its_class(run):
    like_a_fork(run, {"settings.py": "rate = 1", "main.py": PROGRAMS / "manager_pool.py"}, ["5", "0 True"])
