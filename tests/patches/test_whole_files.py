"""With the plain line, a checkpoint is whole or absent, and a long hold costs no rows."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ..support import RUN, WINE, needs, succeeded, windows_only

PROGRAMS = Path(__file__).with_name("programs")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux")


def test_a_file_that_open_empties_ends_up_as_the_stock_one(run):
    for name in ("stock", "ours"):
        (run.folder / name).mkdir()
    stock = succeeded(run(PROGRAMS / "open_files.py", cwd="stock"))
    assert stock.endswith("done\n")
    assert succeeded(run(*RUN, PROGRAMS / "open_files.py", cwd="ours")) == stock
    assert (run.folder / "ours" / "left open.pkl").read_bytes() == b"written as Python ends"
    assert (run.folder / "ours" / "failed.json").read_text() == "[1]"


@needs("numpy")
def test_a_dump_that_is_cut_off_leaves_the_old_file_and_no_stage(run):
    scenes = ("dumps", "a_kill", "many_saves", "a_second_mount")
    assert succeeded(run(*RUN, PROGRAMS / "whole_saves.py", *scenes)) == "done\n"
    assert list(run.temp.glob(".wsmp-*")) == []


@needs("pandas")
@needs("joblib")
def test_a_save_to_a_path_is_not_seen_until_it_is_whole(run):
    assert succeeded(run(*RUN, PROGRAMS / "whole_saves.py", "paths")) == "done\n"


@linux_only
@needs("numpy")
def test_a_new_file_has_the_permissions_of_a_direct_write(run):
    assert succeeded(run(*RUN, PROGRAMS / "whole_saves.py", "permissions")) == "done\n"


@linux_only
@needs("torch")
def test_one_copy_is_room_enough_and_a_full_disk_is_named(run):
    mount = [
        "unshare",
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        'mount -t tmpfs -o size=3m none . && cd "$PWD" && "$@"',
        "-",
    ]
    if not shutil.which("unshare") or subprocess.run([*mount, "true"], cwd=run.folder).returncode:
        pytest.skip("this machine lets no test mount a small disk")
    command = [*mount, sys.executable, *RUN, os.fspath(PROGRAMS / "whole_saves.py"), "a_small_disk"]
    assert succeeded(run.script(f"import os; os.execvp('unshare', {command!r})")) == "done\n"


@windows_only
@needs("numpy")
def test_a_hold_that_outlasts_the_timeout_ends_no_run(run):
    assert succeeded(run(PROGRAMS / "long_holds.py", WINE)) == "done\n"
    for name in ("at the exit", "from a worker"):
        assert (run.folder / name).read_text("utf-8-sig").split() == ["header", "0", "1"]
    assert list(run.folder.glob("*.unsaved-*")) == []
