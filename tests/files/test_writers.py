"""How `atomic()` finds the path, and what becomes of all that a writer means to do there."""

import errno
import io
import os
import shutil
import stat
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from winsafe_mp import atomic, atomic_path

from ..support import needs, windows_only
from .test_atomic import names

NOTES = Path("notes.txt")


@pytest.fixture(autouse=True)
def old_notes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    NOTES.write_text("old")


def put(where, text):
    assert Path(where).resolve() != NOTES.resolve(), "the write was not redirected"
    Path(where).write_text(text)


def annotated(first, second: str | Path):
    put(second, first)


CLEAR = {
    "a bound Path": lambda: atomic(NOTES.write_text)("new.txt"),
    "a Path in a partial": lambda: atomic(partial(Path.write_text, NOTES))("new.txt"),
    "a string in a partial": lambda: atomic(partial(put, "notes.txt"))("new.txt"),
    "content first": lambda: atomic(lambda text, where: put(where, text))("new.txt", "notes.txt"),
    "an annotation": lambda: atomic(annotated)("new.txt", "notes.txt"),
    "a Path among strings": lambda: atomic(lambda a, b: put(b, a))("new.txt", NOTES),
    "a lone file name": lambda: atomic(lambda x: put(x, "new.txt"))("notes.txt"),
    "no signature": lambda: atomic(lambda *all: put(all[0], f"{all[1]}.txt"))("notes.txt", "new"),
    "a source": lambda: atomic(lambda src_path, b: put(b, src_path.name))(Path("new.txt"), "notes.txt"),
    "two path words": lambda: atomic(lambda name, out: put(out, f"{name}.txt"))("new", "notes.txt"),
}
UNCLEAR = {
    "only content": lambda: atomic(lambda x: NOTES.write_text(x))("18.25"),
    "content like a name": lambda: atomic(lambda text: NOTES.write_text(text))("model.zip"),
    "two file names": lambda: atomic(lambda a, b: Path(b).write_text(a))("model.zip", "notes.txt"),
    "an input and a target": lambda: atomic(lambda path, dst: shutil.copy(path, dst))("notes.txt", "copy"),
    "an input and a folder": lambda: atomic(lambda file, out: shutil.copy(file, out))("notes.txt", "."),
    "two Paths": lambda: atomic(lambda a, b: shutil.copy(a, b))(NOTES, Path("copy")),
    "a Path, then a file name": lambda: atomic(lambda a, b: shutil.copy(a, b))(NOTES, "copy.txt"),
    "an input in a partial": lambda: atomic(partial(lambda path, to: shutil.copy(path, to), NOTES))("a.txt"),
    "a file's method": lambda: atomic(io.StringIO().write)("model.zip"),
    "an open file": lambda: atomic(print)("model.zip", file=io.StringIO()),
    "a known writer's buffer": lambda: atomic(np.savez)(io.BytesIO(), path="model.zip"),
}


@pytest.mark.parametrize("call", CLEAR.values(), ids=CLEAR)
def test_the_path_is_told_from_the_content(call):
    call()
    assert (NOTES.read_text(), names(".")) == ("new.txt", ["notes.txt"])


@pytest.mark.parametrize("call", UNCLEAR.values(), ids=UNCLEAR)
def test_an_unclear_call_is_refused_before_anything_is_touched(call):
    with pytest.raises(TypeError, match="atomic_path"):
        call()
    assert (NOTES.read_text(), names(".")) == ("old", ["notes.txt"])


def test_a_default_that_names_the_output_is_refused_too():
    with pytest.raises(TypeError, match=r"result\.txt"):
        atomic(lambda path, out="result.txt": shutil.copy(path, out))(NOTES)


def test_a_writer_that_returns_its_path_returns_the_real_one():
    assert atomic(shutil.copyfile)("notes.txt", "copy.txt") == "copy.txt"


def write(path, mode="a"):
    with open(path, mode) as file:
        file.write("new")


def test_a_writer_that_appends_by_itself_finds_the_old_content():
    atomic(write)(NOTES)
    atomic(lambda path: write(path, "r+"))(NOTES)
    assert (NOTES.read_text(), names(".")) == ("newnew", ["notes.txt"])


def test_an_append_mode_in_the_call_is_refused():
    for call in (partial(atomic(write), mode="ab"), atomic(partial(write, mode="r+"))):
        with pytest.raises(ValueError, match="append"):
            call(NOTES)
    assert NOTES.read_text() == "old"


def test_an_exclusive_writer_replaces_nothing():
    for call in (partial(atomic(write), mode="x"), atomic(lambda path: write(path, "x"))):
        with pytest.raises(FileExistsError) as caught:
            call(NOTES)
        assert Path(caught.value.filename) == NOTES.absolute()
    atomic(write)("fresh.txt", "x")
    assert (NOTES.read_text(), Path("fresh.txt").read_text()) == ("old", "new")


def test_an_exclusive_writer_loses_a_race_without_losing_data():
    def slow(path, mode):
        write(path, mode)
        Path("claim.txt").write_text("the other's")

    with pytest.raises(FileExistsError) as caught:
        atomic(slow)("claim.txt", "x")
    assert (Path("claim.txt").read_text(), Path(caught.value.saved_as).read_text()) == ("the other's", "new")


@needs("PIL")
def test_a_known_writer_can_append_too():
    from PIL import Image, PdfParser

    for append in (False, True):
        atomic(Image.new("1", (4, 4)).save)("pages.pdf", append=append)
    with PdfParser.PdfParser("pages.pdf") as document:
        assert len(document.pages) == 2


def test_a_writer_that_ignores_its_path_is_noticed():
    with pytest.raises(FileNotFoundError, match="Nothing was written"):
        atomic(lambda path: None)(NOTES)
    atomic(lambda path: path.write_text("old"))(NOTES)
    assert (NOTES.read_text(), names(".")) == ("old", ["notes.txt"])


def test_side_files_keep_their_names_however_they_are_derived():
    def save(path):
        for each in (
            path,
            f"{path}.vectors.npy",
            path.with_suffix(".json"),
            path.with_name(f"meta_{path.name}"),
        ):
            Path(each).write_text(path.name)

    atomic(save)(Path("a.pkl"))
    with atomic_path("b.bin") as temp:
        save(temp)
    assert " ".join(names(".")) == (
        "a.json a.pkl a.pkl.vectors.npy b.bin b.bin.vectors.npy b.json meta_a.pkl meta_b.bin notes.txt"
    )
    assert Path("b.json").read_text() == "b.bin"


def test_a_writer_may_take_a_folder():
    def save(folder, text):
        os.makedirs(os.path.join(folder, "actor"), exist_ok=True)
        Path(folder, "actor", "weights").write_text(text)

    for text in ("first", "second"):
        atomic(save)("checkpoint", text)
    atomic(shutil.copy)("notes.txt", "checkpoint")
    atomic(lambda folder: Path(folder + "notes.txt").write_text("new"))("checkpoint/")
    assert Path("checkpoint/notes.txt").read_text() == "new"
    assert Path("checkpoint/actor/weights").read_text() == "second"
    assert (names("."), names("checkpoint")) == (["checkpoint", "notes.txt"], ["actor", "notes.txt"])


@windows_only
def test_a_staging_folder_that_is_marked_read_only_still_goes(monkeypatch):
    """Wine does not keep that mark on a folder, so these three functions do."""
    marked, stock_rmdir, stock_lstat = set(), os.rmdir, os.lstat

    def rmdir(path, **options):
        if Path(path).name in marked:
            monkeypatch.setattr(os, "lstat", lambda path: SimpleNamespace(st_mode=stat.S_IFDIR | 0o555))
            raise PermissionError(errno.EACCES, "Access is denied", path, 5)
        stock_rmdir(path)

    def chmod(path, mode):
        monkeypatch.setattr(os, "lstat", stock_lstat)
        marked.remove(Path(path).name)

    monkeypatch.setattr(os, "rmdir", rmdir)
    monkeypatch.setattr(os, "chmod", chmod)
    with atomic_path(NOTES) as temp:
        temp.write_text("new")
        marked.add(temp.parent.name)
    assert (NOTES.read_text(), names("."), marked) == ("new", ["notes.txt"], set())
