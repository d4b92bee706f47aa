"""`winsafe_mp.testing.held`."""

import os

import pytest

import winsafe_mp
from winsafe_mp.testing import held

from .support import posix_only, windows_only


@pytest.fixture
def path(tmp_path):
    (file := tmp_path / "modèle 模型.zip").write_bytes(b"old")
    return file


def allowed(action):
    try:
        action()
    except PermissionError:
        return False
    return True


@windows_only
@pytest.mark.parametrize(("share", "rights"), [("none", 0), ("read", 1), ("write", 2), ("delete", 3)])
def test_each_share_mode_allows_one_more_thing(path, share, rights):
    path.with_name("new").write_bytes(b"new")
    with held(path, share=share):
        assert not allowed(lambda: os.replace(path.with_name("new"), path))
        actions = [path.read_bytes, lambda: path.write_bytes(b"x"), path.unlink]
        assert [allowed(each) for each in actions] == [True] * rights + [False] * (3 - rights)
    os.replace(path.with_name("new"), path)


@windows_only
def test_the_hold_ends_on_time_on_request_and_after_an_error(path):
    with held(path, seconds=0.2):
        winsafe_mp.retry_io(lambda: path.write_bytes(b"new"))
    with held(path, seconds=float("inf")) as release:
        assert not allowed(path.unlink)
        release()
        path.write_bytes(b"newer")
    with pytest.raises(KeyError), held(path):
        raise KeyError
    path.unlink()
    with pytest.raises(FileNotFoundError, match="must exist"), held(path):
        pytest.fail("the block ran without a hold")


@pytest.mark.parametrize("wrong", [{"share": "rw"}, {"seconds": -1}, {"seconds": "2"}])
def test_a_wrong_argument_is_refused_on_every_system(path, wrong):
    with pytest.raises((TypeError, ValueError), match=next(iter(wrong))), held(path, **wrong):
        pytest.fail("the block ran")


@posix_only
def test_without_holds_it_skips_the_test_or_raises(path, run):
    with pytest.raises(pytest.skip.Exception, match="Only Windows"), held(path):
        pytest.fail("the block ran without a hold")
    result = run.script("import pytest, winsafe_mp\nwith winsafe_mp.testing.held('script.py'): print('ran')")
    assert (result.stdout, "NotImplementedError: Only Windows" in result.stderr) == ("", True)
