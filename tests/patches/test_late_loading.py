"""Most of the package is loaded when it is first needed, and that must never be what fails."""

import shutil
from pathlib import Path

from ..support import REPOSITORY, needs, posix_only, succeeded

PROGRAMS = Path(__file__).with_name("programs")
PROGRAM = PROGRAMS / "late_loading.py"


@posix_only
def test_a_worker_without_descriptors_can_still_send(run):
    assert succeeded(run(PROGRAM, "a_worker_without_descriptors")) == "(0, 'reported')\n"


@posix_only
def test_a_parent_without_descriptors_shows_one_error(run):
    assert run(PROGRAM, "a_parent_without_descriptors").stderr.count("Traceback") == 1


def test_mocked_modules_do_not_take_ours_with_them(run):
    assert succeeded(run(PROGRAM, "a_first_start_while_modules_are_mocked")) == "(0, 0)\n"


def test_threads_may_make_the_first_use_together(run):
    assert succeeded(run(PROGRAM, "first_starts_in_several_threads")) == f"{[(0, 1)] * 4}\n"


def test_a_module_that_another_thread_is_importing_is_patched(run):
    assert run(PROGRAM, "an_install_while_a_thread_imports").stdout == "3\n"


@posix_only
def test_a_call_whose_protection_cannot_be_loaded_is_the_stock_one(run):
    shutil.copytree(REPOSITORY / "winsafe_mp", run.folder / "winsafe_mp")
    result = run(run.copy(PROGRAM), "a_first_start_after_the_package_has_gone")
    assert (result.returncode, result.stdout) == (0, "0\n")
    assert "BaseProcess.start is unprotected" in result.stderr


def test_a_zip_file_is_still_found_from_another_folder(run):
    shutil.make_archive(str(run.folder / "libraries"), "zip", REPOSITORY, "winsafe_mp")
    code = "import os, sys; sys.path.insert(0, 'libraries.zip'); import winsafe_mp; os.chdir('..'); "
    code += "print('libraries.zip' in sys.modules[winsafe_mp.safe_name.__module__].__file__)"
    assert succeeded(run("-c", code)) == "True\n"


@needs("joblib")
def test_joblibs_workers_do_not_decide_how_later_ones_start(run):
    assert run.protected(PROGRAMS / "loky_then_spawn.py").stdout == "the import\n"
