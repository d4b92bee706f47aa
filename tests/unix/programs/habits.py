"""Use files and NumPy as on Linux, and print what happened: habits.py SCENE. Linux is the oracle."""

import ctypes
import getpass
import glob
import multiprocessing as mp
import os
import pathlib
import sys
import tempfile
import threading
from glob import iglob
from tempfile import NamedTemporaryFile

import numpy as np
from numpy.random import randint


def in_worker(function):
    worker = mp.Process(target=function)
    worker.start()
    worker.join()


def read_natively(path):
    runtime, text = ctypes.CDLL("ucrtbase" if os.name == "nt" else None), ctypes.create_string_buffer(20)
    runtime.fopen.restype = ctypes.c_void_p
    stream = ctypes.c_void_p(runtime.fopen(os.fsencode(path), b"rb"))
    assert stream
    runtime.fgets(text, len(text), stream)
    runtime.fclose(stream)
    return text.value.decode()


def keep_a_file_open():
    global MODEL
    MODEL = NamedTemporaryFile(dir="temp")  # noqa: SIM115
    threading.Thread(target=lambda: threading.Event().wait(), daemon=True).start()


def temporary_files():
    os.mkdir("temp")
    with NamedTemporaryFile("w", dir="temp") as model, NamedTemporaryFile(suffix=".npy", dir="temp") as array:
        print("robot", end="", file=model, flush=True)
        np.save(array.name, [1, 2])
        print(
            read_natively(model.name), pathlib.Path(model.name).read_text(), np.load(array).tolist(), end=" "
        )
        in_worker(lambda: print(read_natively(model.name)))
        assert os.path.exists(model.name)
    with NamedTemporaryFile("w", dir="temp", delete=False) as file:
        print("kept", end="", file=file, flush=True)
        os.rename(file.name, "best.txt")
    NamedTemporaryFile(dir="temp").write(b"dropped without close()")  # noqa: SIM115
    print(pathlib.Path("best.txt").read_text(), os.listdir("temp"))

    def killed():
        with tempfile.TemporaryFile(dir="temp"):
            os._exit(0)

    in_worker(killed)
    if os.name == "nt":  # A fork leaves this one, but Windows removes it without the flag.
        in_worker(keep_a_file_open)
    with NamedTemporaryFile() as file:
        reader = open(file.name)  # noqa: SIM115
    reader.close()
    print(os.listdir("temp"), file.closed)


def by_sep():
    return [each.split(os.sep)[-1] for each in glob.glob("logs/*")]


def by_slash():
    return [each.split("/")[-2:] for each in glob.glob(os.path.join("logs", "*"))]


def finds_the_latest():
    """A trainer removes each checkpoint that is not equal to its latest."""
    top = os.getcwd()
    spellings = (os.path.join, lambda *parts: "/".join(parts), lambda *parts: str(pathlib.Path(*parts)))
    return all(glob.glob(each(top, "saves", "*.pt")) == [each(top, "saves", "best.pt")] for each in spellings)


def prune(pattern, env_id="ALE/Pong-v5"):
    latest = os.path.join("saves", "best.pt")
    pathlib.Path("saves", env_id.split("/")[-1] + ".pt").touch()
    for each in glob.glob(pattern):
        if each != latest:
            os.remove(each)
    return os.listdir("saves")


def names_of_files():
    os.makedirs("saves"), os.makedirs("logs/PPO_1"), os.makedirs("run")
    for rename in (os.rename, pathlib.Path.rename):
        pathlib.Path("saves/best.pt").write_text("old"), pathlib.Path("saves/best.tmp").write_text("new")
        rename(pathlib.Path("saves/best.tmp"), "saves/best.pt")
    print(pathlib.Path("saves/best.pt").read_text(), os.listdir("saves"))
    pathlib.Path("run/a.txt").touch()
    os.rename("run", "logs/PPO_1")
    try:
        os.rename("saves", "logs/PPO_1")
    except OSError:
        print(os.listdir("logs/PPO_1"), "OSError")
    library = {"__name__": "library", "__file__": os.path.abspath("site-packages/library.py"), "glob": glob}
    is_stock = eval("glob.glob('logs/*')", library) == [os.path.join("logs", "PPO_1")]
    print(glob.glob("logs/**/*.txt", recursive=True), list(iglob(b"logs/*")), by_sep(), is_stock)
    print(by_slash(), finds_the_latest(), prune("saves/*"), prune(os.path.join("saves", "*")))
    print(
        os.environ["HOME"] == os.path.expanduser("~"),
        os.environ.get("USER", os.name == "posix" and getpass.getuser()) == getpass.getuser(),
    )


def integers():
    np.random.seed(0)
    seeds = [randint(2**32), np.random.RandomState(0).randint(0, 2**32 - 1)]
    assert {*map(type, seeds), type(randint(3))} == {int}
    actions = np.random.randint(10, size=3)
    print(
        *seeds,
        actions.tolist(),
        actions.dtype,
        np.random.choice(5, 2).dtype,
        randint(5, size=1, dtype="i4").dtype,
    )
    print(randint([5, 2**40 - 1], [6, 2**40]).tolist(), randint(0, [1, 2]).tolist(), randint(0, [1]).dtype)
    np.random.seed(0)
    in_worker(lambda: print(randint(2**32)))


if __name__ == "__main__":
    globals()[sys.argv[1]]()
