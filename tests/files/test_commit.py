"""Finished data outlives any failure to put it in place. The errors are injected."""

import errno
import os
import pickle
import stat
from pathlib import Path

import pytest

import winsafe_mp
from winsafe_mp import FileBusyError, atomic
from winsafe_mp._files import temps

from ..support import posix_only, succeeded
from .test_atomic import names, ways, write_with
from .test_retry import windows_error

PROGRAMS = Path(__file__).with_name("programs")


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "model.zip").write_bytes(b"old")
    return path


@pytest.fixture
def refuse(monkeypatch, path):
    """Make renames onto `path` fail with the given Windows codes or exceptions, in turn."""
    stock, errors = os.replace, []

    def replace(source, target):
        if errors and Path(target) == path:
            error = errors.pop(0)
            if isinstance(error, int):
                error = windows_error(error, source)
                error.filename2 = target
            raise error
        stock(source, target)

    monkeypatch.setattr(os, "replace", replace)
    return errors.extend


@ways
def test_passing_errors_are_retried(path, refuse, way):
    refuse([55, 59, 64, 121, 1231, 1450, 475, 2])
    write_with(way, path, b"new")
    assert (path.read_bytes(), names(path.parent)) == (b"new", [path.name])


@ways
@pytest.mark.parametrize("code", [1920, 64, 2])
def test_a_lasting_error_keeps_the_data_and_its_code(path, refuse, way, code):
    refuse([code] * 1000)
    with pytest.raises(OSError) as caught:
        write_with(way, path, b"new", timeout=0.02)
    error = caught.value
    assert (error.winerror, error.filename, isinstance(error, FileBusyError)) == (code, str(path), code == 64)
    assert error.saved_as in str(pickle.loads(pickle.dumps(error)))
    assert (path.read_bytes(), Path(error.saved_as).read_bytes()) == (b"old", b"new")
    assert names(path.parent) == [Path(error.saved_as).name, path.name]
    assert "droppable" not in str(error)


@ways
def test_ctrl_c_during_the_wait_keeps_the_data(path, refuse, capsys, way):
    refuse([32, KeyboardInterrupt()])
    with pytest.raises(KeyboardInterrupt):
        write_with(way, path, b"new")
    [saved] = path.parent.glob("*.unsaved-*")
    assert (saved.read_bytes(), str(saved) in capsys.readouterr().err) == (b"new", True)


@ways
def test_a_failed_flush_keeps_the_data_and_a_missing_one_is_no_failure(path, monkeypatch, way):
    def fsync(descriptor):
        raise OSError(code, "injected")

    monkeypatch.setattr(os, "fsync", fsync)
    code = errno.EIO
    with pytest.raises(OSError, match="injected") as caught:
        write_with(way, path, b"new")
    assert (path.read_bytes(), Path(caught.value.saved_as).read_bytes()) == (b"old", b"new")
    code = errno.ENOTSUP
    write_with(way, path, b"newer")
    assert path.read_bytes() == b"newer"


def test_a_rename_whose_answer_was_lost_counts(path, monkeypatch):
    def replace(source, target):
        stock(source, target)
        raise windows_error(64, source)

    stock = os.replace
    monkeypatch.setattr(os, "replace", replace)
    write_with("atomic_write", path, b"new")
    assert (path.read_bytes(), names(path.parent)) == (b"new", [path.name])


def test_if_a_side_file_cannot_be_placed_the_main_file_is_kept_too(path):
    (side := path.with_suffix(".json")).write_bytes(b"old")
    side.chmod(stat.S_IREAD)
    with pytest.raises(PermissionError, match="read-only") as caught:
        atomic(lambda path: [each.write_bytes(b"new") for each in (path, path.with_suffix(".json"))])(path)
    side.chmod(stat.S_IWRITE)
    kept = list(path.parent.glob("*.unsaved-*"))
    assert [(each.read_bytes(), str(each) in str(caught.value)) for each in kept] == [(b"new", True)] * 2
    assert path.read_bytes() == b"old"


def test_data_that_must_stay_under_its_temporary_name_is_never_swept(run):
    kept = [Path(line) for line in succeeded(run(PROGRAMS / "every_rename_fails.py")).splitlines()]
    temps.sweep(str(run.folder))
    assert [each.read_bytes() for each in kept] == [b"new", b"new"]
    for each in kept:
        each.rename(run.folder / f"moved{each.suffix}")
    temps._next_sweep.clear()
    temps.sweep(str(run.folder))
    assert len(list(run.folder.glob(".wsmp-*"))) == 2  # Only the empty folder and its mark.


def test_a_drive_on_which_realpath_fails(path, refuse, monkeypatch):
    def realpath(path, **options):
        raise windows_error(1005, path)

    refuse([32] * 1000)
    with monkeypatch.context() as patch:
        patch.setattr(os.path, "realpath", realpath)
        with pytest.raises(FileBusyError) as caught:
            write_with("atomic_write", path, b"new", timeout=0)
        if os.name != "nt":
            (link := path.with_name("latest")).symlink_to("other")
            write_with("atomic_write", link, b"new")
            assert (link.is_symlink(), link.read_bytes()) == (True, b"new")
    assert Path(caught.value.saved_as).read_bytes() == b"new"


@posix_only
@pytest.mark.parametrize("ending", ["", "/", "/.", "//./"])
def test_rmtree_never_empties_the_target_of_a_link(tmp_path, ending):
    (data := tmp_path / "data").mkdir()
    (data / "model.zip").touch()
    (tree := tmp_path / "tree").mkdir()
    (tree / "link").symlink_to(data)
    with pytest.raises(OSError):
        winsafe_mp.rmtree(f"{tree / 'link'}{ending}")
    winsafe_mp.rmtree(f"{tree}{ending}")
    assert (names(tmp_path), names(data)) == (["data"], ["model.zip"])


@pytest.mark.parametrize(
    ("name", "suggested"),
    [("frame_7.jpg", True), ("agent.pt", False), ("best_model.json", False), ("tmpa8x_k2qe.png", False)],
)
def test_only_a_likely_preview_is_offered_for_dropping(tmp_path, name, suggested):
    def fail():
        raise windows_error(32, str(tmp_path / name))

    with pytest.raises(FileBusyError) as caught:
        winsafe_mp.retry_io(fail, timeout=0)()
    assert ("droppable" in str(caught.value)) is suggested
