"""Saves that are cut off, watched or short of room, under `install()`: whole_saves.py SCENE..."""

import errno
import json
import os
import pickle
import shutil
import stat
import struct
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
from pytest import raises


class Watcher:
    """Calls a function in the middle of a save."""

    def __init__(self, look):
        self.look = look

    def __reduce__(self):
        self.look()
        return int, ()


def boxed(value):
    return np.array([bytes(200_000), value], dtype=object)


def to_open_file(dump, mode="wb"):
    def save(path, value):
        with open(path, mode) as file:
            dump(value, file)

    return save


def as_json(value, file):
    json.dump(["x" * 200_000, value], file, default=lambda each: each.look())


def path_writers():
    import joblib
    import pandas

    return {
        "a.npy": lambda path, value: np.save(path, boxed(value)),
        "a.npz": lambda path, value: np.savez(path, boxed(value)),
        "b.npz": lambda path, value: np.savez_compressed(path, boxed(value)),
        "a.joblib": lambda path, value: joblib.dump(boxed(value), path),
        "a.pkl.gz": lambda path, value: pandas.Series(boxed(value)).to_pickle(path),
    }


DUMPS = {
    "a.pkl": to_open_file(lambda value, file: pickle.dump(boxed(value), file)),
    "a.json": to_open_file(as_json, "w"),
    "c.npy": to_open_file(lambda value, file: np.save(file, boxed(value))),
}


def folder():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


def interrupt():
    raise KeyboardInterrupt


def check_cut_off(name, save):
    before, seen = folder(), []
    for cut, error in ((interrupt, KeyboardInterrupt), (lambda: 1 / 0, ZeroDivisionError)):
        with raises(error):
            save(name, Watcher(lambda cut=cut: (seen.append(folder()), cut())))
    assert seen == [before, before] and folder() == before, name  # `seen` is what a kill would leave.


def paths():
    for name, save in path_writers().items():
        check_cut_off(name, save)
        save(name, 1)
        check_cut_off(name, save)


def dumps():
    for name, save in DUMPS.items():
        save(name, 1)
        check_cut_off(name, save)
    before = folder()
    with raises(KeyboardInterrupt), open("a.pkl", "wb") as file:
        pickle.dump(interrupt(), file)
    assert folder() == before


def a_kill():
    source = "import os, sys, whole_saves as w; w.DUMPS['a.pkl']('a.pkl', w.Watcher(lambda: os._exit(9)))"
    command = [sys.executable, "-c", f"import winsafe_mp; winsafe_mp.install(); {source}"]
    search = os.pathsep.join([os.path.dirname(__file__), os.environ["PYTHONPATH"]])
    before = folder()
    assert subprocess.run(command, env={**os.environ, "PYTHONPATH": search}).returncode == 9
    assert folder() == before


def many_saves():
    for number in range(60):
        np.save(f"many {number % 20}", np.arange(size := number * 37 % 23 * 50))
        assert len(np.load(f"many {number % 20}.npy")) == size
        assert os.path.getsize(f"many {number % 20}.npy") == 128 + size * np.arange(1).itemsize
    for each in Path(tempfile.gettempdir()).glob(f".wsmp-*-{os.getpid()}-*"):  # As a cleaner of temp would.
        each.rmdir()
    np.save("after the cleaner", np.ones(1))
    os.mkdir("gone")
    np.save("gone/a", np.ones(1))
    shutil.rmtree("gone")
    with raises(FileNotFoundError, match=r"No such file or directory: 'gone/a\.npy'"):
        np.save("gone/a", np.ones(1))
    with mock.patch("builtins.open", mock.mock_open()):
        np.save("after the cleaner", np.zeros(1))
    assert np.load("after the cleaner.npy") == 1
    assert not [name for name in os.listdir() if name.startswith(".")]


def a_second_mount():
    def replace(source, target, stock=os.replace):
        if os.path.dirname(source) != os.path.dirname(target) and "mounted" not in source:
            raise OSError(errno.EXDEV, "injected")
        stock(source, target)

    os.mkdir("mounted")
    with mock.patch("os.replace", replace):
        for number in range(3):
            np.savez(f"mounted/{number % 2}", number)
    assert {name: int(np.load(f"mounted/{name}")["arr_0"]) for name in os.listdir("mounted")} == {
        "0.npz": 2,
        "1.npz": 1,
    }


def permissions():
    def of(path):
        status = os.stat(path)
        return status.st_mode, status.st_gid, {name: os.getxattr(path, name) for name in os.listxattr(path)}

    entries = [(1, 7, -1), (2, 6, 1234), (4, 5, -1), (0x10, 7, -1), (0x20, 0, -1)]  # With one named user.
    access_list = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *each) for each in entries)
    for name in ("plain", "group", "list"):
        os.mkdir(name)
    os.chown("group", -1, 4321 if os.geteuid() == 0 else os.getgroups()[-1])
    os.chmod("group", 0o775 | stat.S_ISGID)
    os.setxattr("list", "system.posix_acl_default", access_list)
    os.umask(0o027)
    seen = []
    for name in ("plain", "group", "list"):
        Path(name, "direct").touch()
        np.savez(f"{name}/saved", Watcher(lambda name=name: seen.append(os.listdir(name))))
        assert of(f"{name}/saved.npz") == of(f"{name}/direct")
    assert seen == [["direct"]] * 3


def a_small_disk():
    """It has room for 3 MB, and is not the volume of the temp folder."""
    import torch

    pickled = to_open_file(pickle.dump)
    streamed = to_open_file(lambda array, file: torch.save(torch.from_numpy(array), file))
    os.mkdir("run")
    for save, load in (
        (np.save, np.load),
        (pickled, lambda path: np.load(path, allow_pickle=True)),
        (lambda path, array: torch.save(torch.from_numpy(array), path), torch.load),
        (streamed, torch.load),
    ):
        for size in (900_000, 2_500_000, 2_600_000):  # Each fits, but not beside the one before it.
            save("run/a.npy", np.ones(size, np.uint8))
            assert len(load("run/a.npy")) == size
        for name in ("run/a.npy", "run/new.npy")[: 1 if save in (pickled, streamed) else 2]:
            with raises((OSError, RuntimeError), match=f"{name} was not saved: the disk is full"):
                save(name, np.ones(4_000_000, np.uint8))
        assert len(load("run/a.npy")) == size
        assert (os.listdir(), os.listdir("run")) == (["run"], ["a.npy"])
        os.remove("run/a.npy")


if __name__ == "__main__":
    for scene in sys.argv[1:]:
        globals()[scene]()
    print("done")
