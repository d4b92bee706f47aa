"""Holds that outlast the timeout, and folders, under `install(droppable=["old_*"])`. For Windows."""

import bz2
import contextlib
import io
import multiprocessing
import os
import shutil
import sqlite3
import subprocess
import sys
import tarfile
import warnings
from pathlib import Path

import numpy
from pytest import raises, warns

import winsafe_mp
from tests.files.holds import held_until_retried
from winsafe_mp import FileBusyError, FileBusyWarning
from winsafe_mp.testing import held

winsafe_mp.install(droppable=["old_*"])  # After `bz2`, `tarfile` and NumPy have stored the stock `open`.


def early_aliases_and_databases_wait():
    for name, opener in (("a.bz2", bz2.open), ("a.tar", tarfile.open)):
        Path(name).touch()
        with held_until_retried(name):
            opener(name, "w").close()
    for number in range(2):
        with held_until_retried("a.db") if number else contextlib.nullcontext():
            database = sqlite3.connect("a.db")
        database.execute(f"CREATE TABLE t{number} (x)")
        database.close()


def a_folder_waits_only_for_files_that_are_going():
    os.mkdir("folder")
    Path("folder/a").touch()
    with held("folder/a", share="delete"), raises(OSError) as caught:
        os.rmdir("folder")
    assert caught.value.winerror == 145
    with held_until_retried("folder/a", "delete") if WINE else held("folder/a", share="delete", seconds=1):
        shutil.rmtree("folder")
    assert not os.path.exists("folder")


def a_held_database_can_still_be_read():
    with held("a.db"), contextlib.closing(sqlite3.connect("a.db")) as database:
        assert database.execute("SELECT * FROM t1").fetchall() == []


def a_droppable_deletion_is_skipped():
    os.makedirs("run/saves")
    for name in ("run/saves/old_1.pt", "run/saves/old_2.pt", "new.pt"):
        Path(name).touch()
    with held("run/saves/old_1.pt"), warns(FileBusyWarning, match="writes to it are dropped"):
        with warns(FileBusyWarning, match="deletion is skipped"):
            shutil.rmtree("run")
        assert os.listdir("run/saves") == ["old_1.pt"]
        os.rename("new.pt", "run/saves/old_1.pt")  # As after any deletion.


def record(row, name="a.csv"):
    with open(name, "a", encoding="utf-8-sig") as file:
        print(*["header\n"] * (file.tell() == 0), row, sep="", file=file)


def rows(name="a.csv"):
    return Path(name).read_text("utf-8-sig").split()


def on_disk(name="a.csv"):
    with io.FileIO(name) as file:
        return file.read().decode("utf-8-sig").split()


def in_another_process(source):
    command = [sys.executable, "-c", f"import winsafe_mp; winsafe_mp.install(file_timeout=999); {source}"]
    return subprocess.run(command, capture_output=True, text=True, check=True)


def appends_are_kept_in_order():
    record(0)
    with held("a.csv"), warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        record(1)
        winsafe_mp.install(file_timeout=999)  # No later append may wait.
        other = in_another_process(
            "f = open('a.csv', 'a'); print(2, file=f); f.close(); print(open('a.csv').read())"
        )
        assert other.stdout.split()[1:] == ["0", "1", "2"] and "still held" in other.stderr
        winsafe_mp.append("a.csv", "3\n")
        kept_open = open("a.csv", "a+")  # noqa: SIM115
        print(4, file=kept_open, flush=True)
        shutil.copyfile("a.csv", "copy.csv")
        assert rows() == rows("copy.csv") == ["header", *"01234"] and on_disk() == ["header", "0"]
        assert len(numpy.loadtxt("a.csv", skiprows=1)) == 5
        winsafe_mp.install(file_timeout=0.05)
        with raises(FileBusyError, match="lacks its latest rows"):
            os.rename("a.csv", "b.csv")
    assert len(warned) == 1 and "a.csv.unsaved-rows" in str(warned[0].message)
    print(5, file=kept_open, flush=True)
    print(6, file=kept_open)
    kept_open.seek(0)
    assert kept_open.read().split()[1:] == [*"0123456"]
    kept_open.close()
    assert on_disk() == ["header", *"0123456"] and not list(Path().glob("*.unsaved-*"))


def kept_rows_go_the_way_of_their_file():
    for folder in ("logs", "listed", "renamed"):
        os.mkdir(folder)
    for name in ("emptied", "logs/a.csv", "listed/a.csv", "renamed/a.csv"):
        record(0, name)
        with held(name), warns(FileBusyWarning):
            record(1, name)
    open("emptied", "w").close()
    record(2, "emptied")
    assert on_disk("emptied") == ["header", "2"]
    shutil.rmtree("logs")
    for path in sorted(Path("listed").iterdir()):
        path.unlink()
    os.rename("renamed", "moved")
    assert on_disk("moved/a.csv") == ["header", "0", "1"]
    record(0, "at the exit")
    with held("at the exit"), warns(FileBusyWarning):
        record(1, "at the exit")
    record(0, "from a worker")
    with held("from a worker"), multiprocessing.Pool(1, warnings.simplefilter, ["ignore"]) as pool:
        pool.apply(record, (1, "from a worker"))


if __name__ == "__main__":
    WINE = sys.argv[1] == "True"
    early_aliases_and_databases_wait()
    a_folder_waits_only_for_files_that_are_going()
    winsafe_mp.install(file_timeout=0.05)
    a_held_database_can_still_be_read()
    a_droppable_deletion_is_skipped()
    appends_are_kept_in_order()
    kept_rows_go_the_way_of_their_file()
    print("done")
