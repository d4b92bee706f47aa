"""What `install()` does for code that we do not own. Each program holds many checks, to import only once."""

from pathlib import Path

import pytest

from ..support import WINE, needs, succeeded, windows_only

PROGRAMS = Path(__file__).with_name("programs")


def passes(run, program, *arguments):
    result = run.protected("--droppable", "preview*", PROGRAMS / program, *arguments)
    assert (result.returncode, result.stdout.splitlines()[-1:]) == (0, ["done"]), (
        result.stdout + result.stderr
    )
    assert list(run.folder.rglob(".wsmp-*")) == []
    assert [name for name in run.leftovers() if name.startswith(".wsmp-")] == []


@windows_only
def test_the_standard_library(run):
    passes(run, "standard.py")


@needs("stable_baselines3")
@pytest.mark.timeout(700)
def test_checkpoints(run, monkeypatch):
    monkeypatch.setattr("tests.support.DEADLINE", 600)  # On a busy machine, Wine takes minutes to import SB3.
    passes(run, "checkpoints.py")


@windows_only
@pytest.mark.parametrize(
    "library",
    [
        pytest.param(name, marks=needs(name))
        for name in ("cv2", "h5py", "imageio_ffmpeg", "moviepy", "safetensors")
    ],
)
def test_a_native_writer(run, library):
    if library == "safetensors" and WINE and run("-c", "import safetensors").returncode:
        pytest.skip("its recent builds need a DLL that Wine lacks")
    passes(run, "native.py", library)


@windows_only
@needs("IPython")
def test_open_in_a_cell_when_ipython_came_first(run):
    succeeded(run(PROGRAMS / "ipython_first.py", env={"IPYTHONDIR": str(run.folder)}))
    assert (run.folder / "a").read_text() == "new"


@needs("joblib")
def test_joblib_workers(run):
    assert succeeded(run(PROGRAMS / "joblib_trial.py")) == "('Loky', True, ('preview*',))\n"
