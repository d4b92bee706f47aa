"""Against real holder processes, in every share mode."""

import contextlib
import pickle
import re
import subprocess
import warnings
from pathlib import Path

import pytest

import winsafe_mp
from winsafe_mp import FileBusyError, FileBusyWarning

from ..support import DEADLINE, needs, real_windows_only, succeeded, windows_only
from .holds import holding
from .test_atomic import names, ways, write_with

PROGRAMS = Path(__file__).with_name("programs")

pytestmark = windows_only
SHARES = ["none", "read", "write", "delete", "map"]


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "results.csv").write_bytes(b"old")
    return path


@ways
@pytest.mark.parametrize("share", SHARES)
def test_a_brief_hold_is_waited_out(path, on_retry, way, share):
    with holding(path, share) as release:
        on_retry(release)
        write_with(way, path, b"new")
    assert (path.read_bytes(), names(path.parent)) == (b"new", [path.name])


@pytest.mark.parametrize("share", SHARES)
def test_a_lasting_hold_keeps_both_contents_and_says_what_to_do(path, share):
    errors = []
    with holding(path, share):
        for way in ("atomic_write", "atomic_path", "atomic"):
            with pytest.raises(FileBusyError) as caught:
                write_with(way, path, way.encode(), timeout=0.05)
            errors.append(caught.value)
    assert path.read_bytes() == b"old"
    assert [Path(each.saved_as).read_bytes() for each in errors] == [
        b"atomic_write",
        b"atomic_path",
        b"atomic",
    ]
    assert [name.endswith(".csv") and not name.startswith(".") for name in names(path.parent)] == [True] * 4
    for words in (str(path), errors[0].saved_as, "does not look synced", "Close the program"):
        assert words in str(pickle.loads(pickle.dumps(errors[0])))


def test_the_message_names_the_sync_service(path, monkeypatch):
    monkeypatch.setenv("OneDrive", str(path.parent))
    with holding(path), pytest.raises(FileBusyError, match="synced by OneDrive"):
        winsafe_mp.remove(path, timeout=0)


@real_windows_only
def test_the_message_names_the_holder(path):
    with holding(path), pytest.raises(FileBusyError) as caught:
        winsafe_mp.remove(path, timeout=0)
    assert "python" in caught.value.holders[0].lower()


@ways
def test_droppable_data_waits_once_warns_once_and_recovers(path, caplog, way):
    caplog.set_level("INFO", "winsafe_mp")
    with holding(path), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(20):
            write_with(way, path, b"dropped", best_effort=True)
    assert [each.category for each in caught] == [FileBusyWarning]
    assert caught[0].filename == write_with.__code__.co_filename
    assert caplog.text.count("retrying after try 1\n") == 1
    assert (path.read_bytes(), names(path.parent)) == (b"old", [path.name])
    write_with(way, path, b"new", best_effort=True)
    assert path.read_bytes() == b"new"


def test_data_that_cannot_be_moved_or_read_gets_a_lasting_name(path):
    writing = winsafe_mp.atomic_path(path, timeout=0.05)
    with pytest.raises(FileBusyError) as caught, contextlib.ExitStack() as later, writing as temp:
        temp.write_bytes(b"new")
        later.enter_context(holding(temp, "none"))
    saved = Path(caught.value.saved_as)
    assert (saved.parent, saved.name.startswith("results.unsaved-"), saved.read_bytes()) == (
        path.parent,
        True,
        b"new",
    )


def test_an_unknown_writer_never_replaces_a_file_that_it_could_not_be_shown(path):
    def log(path):
        release()
        with open(path, "a") as file:
            file.write("more")

    with holding(path, "none") as release, pytest.raises(FileBusyError) as caught:
        winsafe_mp.atomic(log, timeout=0.05)(path)
    assert (path.read_text(), Path(caught.value.saved_as).read_text()) == ("old", "more")
    with holding(path, "none") as release, pytest.warns(FileBusyWarning):
        winsafe_mp.atomic(log, timeout=0.05, best_effort=True)(path)
    assert path.read_text() == "old"


def test_a_long_wait_prints_one_line(path, capsys):
    with holding(path), pytest.raises(FileBusyError):
        winsafe_mp.remove(path, timeout=3.5)
    assert re.fullmatch(
        rf"winsafe_mp: {re.escape(str(path))} is held by .+ Waiting up to [012] s more.\n",
        capsys.readouterr().err,
    )


def test_a_scanner_on_the_temporary_file_loses_nothing(path):
    writing = winsafe_mp.atomic_path(path, timeout=0.05)
    with pytest.raises(FileBusyError) as caught, contextlib.ExitStack() as later, writing as temp:
        temp.write_bytes(b"new")
        later.enter_context(holding(temp))
    assert (path.read_bytes(), Path(caught.value.saved_as).read_bytes()) == (b"old", b"new")
    winsafe_mp._files.temps._next_sweep.clear()
    write_with("atomic_write", path, b"newer")
    assert not list(path.parent.glob(".wsmp-*"))


@pytest.mark.parametrize(
    ("action", "left"),
    [
        (lambda path: winsafe_mp.remove(path), []),
        (lambda path: winsafe_mp.replace(path, path.with_name("moved")), ["moved"]),
        (lambda path: (winsafe_mp.rmtree(path.parent), path.parent.mkdir()), []),
        (lambda path: winsafe_mp.retry_io(path.read_bytes)(), ["results.csv"]),
        (lambda path: winsafe_mp.append(path, "more"), ["results.csv"]),
    ],
    ids=["remove", "replace", "rmtree", "retry_io", "append"],
)
def test_the_other_operations_wait_too(path, on_retry, action, left):
    with holding(path, "none") as release:
        on_retry(release)
        action(path)
    assert [name for name in names(path.parent) if not name.endswith(".lock")] == left


def test_a_record_that_cannot_be_appended_is_kept(path):
    with holding(path), pytest.raises(FileBusyError, match="was not appended") as caught:
        winsafe_mp.append(path, "precious\n", timeout=0.05)
    assert (path.read_bytes(), Path(caught.value.saved_as).read_bytes()) == (b"old", b"precious\n")


@real_windows_only
def test_a_locked_range_is_waited_out(path, on_retry):
    with holding(path, "lock") as release:
        on_retry(release)
        assert winsafe_mp.retry_io(path.read_bytes)() == b"old"


@real_windows_only
def test_a_pending_deletion_is_waited_out(path, on_retry):
    import _winapi

    with holding(path, "delete") as release:
        # Not `os.remove`, which on recent Windows frees the name at once.
        _winapi.CloseHandle(
            _winapi.CreateFile(str(path), 0x10000, 7, 0, _winapi.OPEN_EXISTING, 0x04000000, 0)
        )
        on_retry(release)
        winsafe_mp.retry_io(path.write_bytes)(b"new")
    assert path.read_bytes() == b"new"


@real_windows_only
def test_a_folder_with_an_open_file_is_renamed_later(path, on_retry):
    moved = path.parent.with_name(path.parent.name + "-moved")
    with holding(path) as release:
        on_retry(release)
        winsafe_mp.replace(path.parent, moved)
    assert names(moved) == [path.name]


@real_windows_only
def test_an_access_list_that_denies_is_no_hold(path):
    subprocess.run(["icacls", path, "/deny", "*S-1-1-0:(WD)"], check=True, timeout=DEADLINE)
    with pytest.raises(PermissionError) as caught:
        winsafe_mp.retry_io(path.write_bytes, timeout=1000)(b"new")
    assert not isinstance(caught.value, FileBusyError)


def test_install_makes_the_stock_functions_wait_in_workers(run):
    assert succeeded(run(PROGRAMS / "stock_functions_in_a_worker.py")).split() == ["PermissionError"] * 3


@needs("PIL")
def test_a_held_preview_ends_a_run_with_one_error_or_is_dropped(run):
    run.copy(PROGRAMS / "previews_in_a_worker.py", "train.py")
    (preview := run.folder / "preview_1.jpg").write_bytes(b"old")
    with holding(preview):
        failed = run.protected("--file-timeout", "0.2", "train.py")
        dropped = run.protected("--droppable", "PREVIEW_*", "--log", "run.log", "train.py")
    assert "WorkerDied" in failed.stderr
    assert failed.stderr.count('--droppable "preview_*.jpg"') == 1
    assert (dropped.stdout, dropped.stderr.count("FileBusyWarning")) == ("finished\n", 1)
    assert names(run.folder) == ["preview_1.jpg", "run.log", "train.py"]
    log = (run.folder / "run.log").read_text()
    assert (log.count("retrying"), log.count("dropped a write")) == (1, 1)
    assert run.leftovers() == []
