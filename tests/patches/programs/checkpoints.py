"""The saves of torch and SB3, under `install(droppable=["preview*"])`."""

import errno
import inspect
import io
import os
import signal
import subprocess
import sys
import tempfile
import warnings
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import torch
from pytest import raises, warns
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import winsafe_mp
from tests.files.holds import held_until_retried
from tests.patches.programs.whole_saves import Watcher
from winsafe_mp import FileBusyError, FileBusyWarning
from winsafe_mp.testing import held

warnings.simplefilter("ignore", DeprecationWarning)  # Of torch.jit.
env = VecNormalize(make_vec_env("CartPole-v1"))
model = DQN("MlpPolicy", env, buffer_size=100)
scripted = torch.jit.trace(torch.nn.Linear(2, 2), torch.ones(2))
SAVES = {
    "tensor.pt": lambda: torch.save(torch.ones(50), "tensor.pt"),
    "legacy": lambda: torch.save(torch.ones(50), f=Path("legacy"), _use_new_zipfile_serialization=False),
    "scripted.pt": lambda: torch.jit.save(scripted, "scripted.pt"),
    "model.zip": lambda: model.save("model"),
    "model.v2": lambda: model.save(path=Path("model.v2")),
    "buffer.pkl": lambda: model.save_replay_buffer("buffer"),
    "normalizer": lambda: env.save("normalizer"),
}


def the_old_file_is_whole_until_the_new_one_is():
    def look():  # This is what a kill at this moment would leave.
        assert torch.load("a.pt") == "old"
        seen.extend(path.suffix for path in Path().rglob("*") if path.name != "a.pt")

    seen = []
    torch.save("old", "a.pt")
    torch.save(Watcher(look), "a.pt")
    assert seen == []
    torch.save("old", "a.pt")
    with raises(ZeroDivisionError):
        torch.save(Watcher(lambda: 1 / 0), "a.pt")
    with raises(ZeroDivisionError), open("a.pt", "wb") as file:
        torch.save([torch.ones(9999), Watcher(lambda: 1 / 0)], file)
    assert torch.load("a.pt") == "old"


def a_new_file_is_absent_until_it_is_whole():
    seen = []
    torch.save(Watcher(lambda: seen.extend(os.listdir())), "new.pt")
    model.watcher = Watcher(lambda: seen.extend(os.listdir("made")))
    model.save("made/new")
    del model.watcher
    assert (seen, os.listdir("made")) == (["a.pt"], ["new.zip"])
    os.remove("new.pt")
    winsafe_mp.rmtree("made")


def the_bytes_and_names_are_the_stock_ones():
    os.mkdir("stock")
    inspect.unwrap(torch.save)([1], "stock/a.pt")
    torch.save([1], "a.pt")
    assert Path("a.pt").read_bytes() == Path("stock/a.pt").read_bytes()
    for save in [*SAVES.values()] * 2:
        save()
    assert set(os.listdir()) == {*SAVES, "a.pt", "stock"}
    assert DQN.load("model").buffer_size == 100


def what_worked_still_works():
    torch.save(1, buffer := io.BytesIO())
    model.save(io.BytesIO())
    assert torch.load(io.BytesIO(buffer.getvalue())) == 1
    torch.save(1, os.devnull)
    os.link("a.pt", "second name")
    torch.save(2, "a.pt")
    assert torch.load("second name") == 2
    os.remove("second name")
    with open("a.pt", "rb") as reader:
        torch.save(3, "a.pt")
        assert torch.load(reader) == 3
    # The tests may run as root, whom no folder refuses.
    with mock.patch("os.mkdir", side_effect=PermissionError(errno.EACCES, "injected")):
        torch.save(4, "a.pt")
    assert torch.load("a.pt") == 4
    assert not list(Path().glob("*.unsaved-*"))


@contextmanager
def full_disk(after):
    import resource

    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (after, before[1]))
    with raises((OSError, RuntimeError)):
        yield
    resource.setrlimit(resource.RLIMIT_FSIZE, before)


def a_full_disk_leaves_the_old_file():
    evaluation = EvalCallback(env, eval_freq=1, n_eval_episodes=1, best_model_save_path=".", verbose=0)
    model.save("best_model")
    saves = {**SAVES, "best_model.zip": lambda: model.learn(2, evaluation)}
    del saves["scripted.pt"]  # The stock function aborts the process.
    for name, save in saves.items():
        old = Path(name).read_bytes()
        for room in (100, len(old) - 30) if name.endswith(".pt") else (100,):
            with full_disk(after=room):
                save()
            assert Path(name).read_bytes() == old, name


def links_and_permissions_stay():
    os.symlink("a.pt", "latest.pt")
    os.chmod("a.pt", 0o640)
    torch.save(5, "latest.pt")
    assert (os.path.islink("latest.pt"), torch.load("a.pt"), os.stat("a.pt").st_mode & 0o777) == (
        True,
        5,
        0o640,
    )


def another_process_keeps_its_handle_and_its_lock():
    import fcntl

    reader = "import fcntl; f = open('a.pt', 'rb'); fcntl.flock(f, fcntl.LOCK_EX); print(flush=True); input()"
    reader += "; print(f.read() == open('a.pt', 'rb').read())"
    with subprocess.Popen([sys.executable, "-c", reader], stdin=-1, stdout=-1, text=True) as other:
        other.stdout.readline()
        torch.save("for the other process", "a.pt")
        with open("a.pt") as file, raises(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        assert other.communicate("\n")[0] == "True\n"
    before = os.stat("a.pt").st_ino
    torch.save("for nobody", "a.pt")
    assert (os.stat("a.pt").st_ino != before) == (sys.platform == "linux")


def holds_are_treated_as_by_open():
    for name in ("tensor.pt", "scripted.pt", "model.zip"):
        with held_until_retried(name):
            SAVES[name]()
    with held("a.pt", share="write"):
        torch.save(5, "a.pt")
    assert torch.load("a.pt") == 5
    torch.save(1, "preview.pt")
    with held("preview.pt"), warns(FileBusyWarning):
        torch.save(2, "preview.pt")
    assert torch.load("preview.pt") == 1
    with tempfile.NamedTemporaryFile() as temp, raises(FileBusyError, match="delete=False"):
        torch.save(1, temp.name)
    torch.save(torch.ones(9999), "mapped.pt")
    mapped = torch.load("mapped.pt", mmap=True)
    winsafe_mp.install(file_timeout=0.05)
    with raises(FileBusyError):
        torch.save(torch.zeros(9999), "mapped.pt")
    assert mapped.sum() == 9999
    with held("a.pt"), raises(FileBusyError) as caught:
        torch.save(6, "a.pt")
    assert (torch.load("a.pt"), torch.load(caught.value.saved_as)) == (5, 6)


the_old_file_is_whole_until_the_new_one_is()
a_new_file_is_absent_until_it_is_whole()
the_bytes_and_names_are_the_stock_ones()
what_worked_still_works()
if os.name == "nt":
    holds_are_treated_as_by_open()
else:
    a_full_disk_leaves_the_old_file()
    links_and_permissions_stay()
    another_process_keeps_its_handle_and_its_lock()
print("done")
