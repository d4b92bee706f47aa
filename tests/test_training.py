"""One whole SB3 training, unedited, that meets a held checkpoint and then a dead worker."""

import re
import zipfile

import pytest

from .support import SHARED_PROGRAMS, WINDOWS, needs


@needs("stable_baselines3")
@pytest.mark.timeout(700)
def test_a_held_checkpoint_is_saved_and_a_dead_worker_is_named(run, monkeypatch):
    monkeypatch.setattr("tests.support.DEADLINE", 600)
    result = run.protected("--rescue", "rescued", "--log", "run.log", SHARED_PROGRAMS / "sb3_training.py")
    assert (result.returncode, result.stdout) == (1, "128\n"), result.stderr
    assert result.stderr.count("Traceback (most") == 1
    assert re.search(r"WorkerDied: .*env 0.* exit code 7", result.stderr)
    assert ("model.zip was free after" in (run.folder / "run.log").read_text()) == WINDOWS
    assert zipfile.ZipFile(*(run.folder / "rescued").iterdir()).testzip() is None
