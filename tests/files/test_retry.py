"""The judgement and the loop. Cloud files and pending deletions are injected: Wine has neither."""

import errno
import os
import random
import stat
import time

import pytest

import winsafe_mp
from winsafe_mp import FileBusyError, retry_io
from winsafe_mp._base.settings import settings
from winsafe_mp._files import retry
from winsafe_mp._files.classify import Cause, Evidence, judge


def windows_error(code, path="frame.jpg"):
    error = OSError(errno.EACCES, "injected", path)
    error.winerror = code
    return error


def failing(errors):
    def action(value):
        if errors:
            raise errors.pop(0)
        return value

    return action


@pytest.mark.parametrize(
    ("code", "evidence", "unlinking", "cause"),
    [
        *((code, Evidence.NOTHING, False, Cause.HELD) for code in (32, 33, 303, 1224, 362, 391, 426, 475)),
        *((code, Evidence.NOTHING, True, Cause.HELD) for code in (55, 59, 64, 121, 1231, 1450)),
        (2, Evidence.PRESENT, True, Cause.UNSURE),
        (5, Evidence.DENIED, False, Cause.PERMANENT),
        *(
            (code, Evidence.NOTHING, True, Cause.PERMANENT)
            for code in (None, 2, 3, 19, 112, 123, 206, 225, 1455)
        ),
        (5, Evidence.HELD, False, Cause.HELD),
        (5, Evidence.NOTHING, True, Cause.HELD),
        (5, Evidence.NOTHING, False, Cause.UNSURE),
        (5, Evidence.DENIED, True, Cause.UNSURE),
        (5, Evidence.FORBIDDEN, True, Cause.PERMANENT),
    ],
)
def test_the_judgement(code, evidence, unlinking, cause):
    assert judge(code, evidence, unlinking=unlinking) is cause


def test_holds_are_retried_logged_and_leave_the_global_generator_alone(caplog):
    caplog.set_level("DEBUG", "winsafe_mp")
    state = random.getstate()
    assert retry_io(failing([windows_error(code) for code in (32, 303, 391)]))("done") == "done"
    assert caplog.text.count("frame.jpg is busy") == 3
    assert random.getstate() == state


@pytest.mark.parametrize("error", [windows_error(112), OSError(errno.ENOSPC, "full"), ValueError("bug")])
def test_anything_else_is_raised_at_once(error):
    with pytest.raises(type(error)) as caught:
        retry_io(timeout=1000)(failing([error]))(None)
    assert caught.value is error


def test_a_denial_with_no_sign_of_a_hold_gets_two_seconds_and_is_not_blamed_on_one(tmp_path):
    errors = [windows_error(5, str(tmp_path / "missing")) for _ in range(100)]
    started = time.perf_counter()
    with pytest.raises(PermissionError, match="injected"):
        retry_io(failing(errors), timeout=1000)(None)
    assert time.perf_counter() - started >= 2
    assert errors


def test_a_cloud_file_names_its_cure(tmp_path):
    path = str(tmp_path / "OneDrive - School" / "model.zip")
    with pytest.raises(FileBusyError, match="Start OneDrive") as caught:
        retry_io(failing([windows_error(362, path)] * 1000), timeout=0.02)(None)
    assert (caught.value.filename, caught.value.winerror, caught.value.saved_as) == (path, 362, None)


def test_an_inner_deadline_is_final():
    inner = retry_io(failing([windows_error(32)] * 1000), timeout=0)
    with pytest.raises(FileBusyError, match=r"after 0\.0 s"):
        retry_io(inner, timeout=1000)(None)


def test_retry_io_takes_a_function():
    with pytest.raises(TypeError, match=r"timeout=60"):
        retry_io(60)


def test_remove_and_rmtree(tmp_path):
    (tree := tmp_path / "tree" / "deep").mkdir(parents=True)
    (tree / "read-only").touch()
    (tree / "read-only").chmod(stat.S_IREAD)
    winsafe_mp.rmtree(tree.parent)
    assert os.listdir(tmp_path) == []
    for function in (winsafe_mp.remove, winsafe_mp.rmtree):
        function(tree, missing_ok=True)
        with pytest.raises(FileNotFoundError):
            function(tree)


def test_an_empty_path_is_not_the_current_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="empty"):
        winsafe_mp.rmtree("")


@pytest.mark.parametrize(
    ("pattern", "matches"),
    [
        ("curframe_*", True),
        ("*.JPEG", True),
        ("run1/*.jpeg", True),
        ("run1", False),
        ("run*", False),
        ("un1/*", False),
    ],
)
def test_droppable_patterns(monkeypatch, pattern, matches):
    monkeypatch.setattr(settings, "droppable", (pattern,))
    assert retry.is_droppable(os.path.join("run1", "curframe_7.jpeg")) is matches
