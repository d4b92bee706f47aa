import os
import random

import pytest

import winsafe_mp
from winsafe_mp import safe_name, worker_path

from ..support import posix_only


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("12:30.png", "colon"),
        ("run 12:30/a.png", "colon"),
        ("aux", "device"),
        ("NUL.txt", "device"),
        ("com1.tar.gz", "device"),
        ("why?.txt", "'?'"),
        ("ends.", "dot or a space"),
        ("n" * 256, "too long"),
    ],
)
def test_a_name_that_windows_mishandles_is_refused_everywhere(tmp_path, name, words):
    path = os.path.join(tmp_path, name)
    uses = [
        lambda: winsafe_mp.atomic_write(path).__enter__(),
        lambda: winsafe_mp.atomic(open)(path, "w"),
        lambda: winsafe_mp.append(path, "x"),
        lambda: winsafe_mp.locked(path).__enter__(),
        lambda: winsafe_mp.claim_dir(path),
        lambda: winsafe_mp.replace(tmp_path / "any", path),
    ]
    for use in uses:
        with pytest.raises(ValueError, match="safe_name") as caught:
            use()
        assert words in str(caught.value)
    assert os.listdir(tmp_path) == []


@posix_only
def test_a_folder_that_exists_may_have_any_name(tmp_path):
    (folder := tmp_path / "12:30").mkdir()
    winsafe_mp.append(folder / "log", "x")
    assert (folder / "log").read_text() == "x"


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("2026-01-31T12:30", "2026-01-31T12-30"),
        ("aux.txt", "_aux.txt"),
        ("..", "_"),
        ("é ü.txt", "é ü.txt"),
        (1.5, "1.5"),
    ],
)
def test_safe_name(text, name):
    assert safe_name(text) == name


def test_any_safe_name_can_be_written_and_is_stable(tmp_path):
    generator = random.Random(0)
    pieces = [*'<>:"/\\|?*. \t\0aé训🎮', "aux", "CON", "lpt1", ".csv", ".gz", "x" * 120]
    for _ in range(150):
        name = safe_name("".join(generator.choices(pieces, k=generator.randrange(7))))
        assert safe_name(name) == name
        if name.isascii():  # Wine stores the rest as UTF-8, with a limit in bytes that Windows lacks.
            with winsafe_mp.atomic_write(tmp_path / name, best_effort=True) as file:
                file.write("x")
            assert name.lower() in map(str.lower, os.listdir(tmp_path))
    assert safe_name("x" * 300 + "a") != safe_name("x" * 300 + "b")


def test_worker_path_is_stable_here_and_differs_in_a_worker():
    assert worker_path("runs/stats.csv.gz").as_posix() == f"runs/stats.{os.getpid()}.csv.gz"
    assert (worker_path("model").suffix, len(worker_path("n" * 251 + ".jpg").name)) == ("", 255)
    with winsafe_mp.get_context().Pool(1) as pool:
        assert pool.apply(worker_path, ("frame.jpg",)) != worker_path("frame.jpg")
