import errno
import gzip
import os
import stat
import subprocess
import sys
import threading
import time
import zipfile
from pathlib import Path

import numpy as np
import pytest

import winsafe_mp
from winsafe_mp import atomic, atomic_path, atomic_write
from winsafe_mp._files import temps

from ..support import DEADLINE, WINDOWS, needs, posix_only, real_windows_only

PROGRAMS = Path(__file__).with_name("programs")


def names(folder):
    return sorted(os.listdir(folder))


def write_with(way, path, data, **options):
    if way == "atomic_write":
        with atomic_write(path, "wb", **options) as file:
            file.write(data)
    elif way == "atomic_path":
        with atomic_path(path, **options) as temp:
            temp.write_bytes(data)
    else:
        atomic(Path.write_bytes, **options)(Path(path), data)


ways = pytest.mark.parametrize("way", ["atomic_write", "atomic_path", "atomic"])


def test_text_is_utf8_unless_told_otherwise(tmp_path):
    with atomic_write(tmp_path / "a") as file:
        file.write("é🎮")
    with atomic_write(os.fsencode(tmp_path / "b"), encoding="latin-1", newline="\r\n") as file:
        file.write("é\n")
        file.close()  # As some writers do.
    assert [(tmp_path / each).read_bytes() for each in "ab"] == ["é🎮".encode(), b"\xe9\r\n"]


@ways
def test_bytes_that_text_mode_would_change_are_kept(tmp_path, way):
    write_with(way, tmp_path / "a.bin", b"\r\n\n\x1a\x1a")
    assert (tmp_path / "a.bin").read_bytes() == b"\r\n\n\x1a\x1a"


@pytest.mark.parametrize("name", ["model.pt", "model.zip", "model"])
def test_a_writer_that_raises_leaves_the_old_content(tmp_path, name):
    def half(path):
        Path(path).write_bytes(b"ne")
        raise KeyboardInterrupt

    (path := tmp_path / name).write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt):
        atomic(half)(path)
    with pytest.raises(KeyboardInterrupt), atomic_path(path) as temp:
        half(temp)
    with pytest.raises(ZeroDivisionError), atomic_write(path) as file:
        file.write(str(1 / 0))
    assert (path.read_bytes(), names(tmp_path)) == (b"old", [name])


def test_leftovers_go_once_their_writer_is_dead_and_not_before(run):
    (path := run.folder / "model.pt").write_bytes(b"old")
    foreign = run.folder / ".wsmp-00000000-999999-1.tmp"  # Another machine's, in a synced folder.
    foreign.touch()
    writer = run.start("-c", (PROGRAMS / "stops_in_mid_write.py").read_text())
    pid = int(writer.stdout.readline())

    def temps_after_a_write():
        temps._next_sweep.clear()
        write_with("atomic_write", run.folder / "other", b"")
        return list(run.folder.glob(".wsmp-*"))

    assert len(temps_after_a_write()) == 3
    os.kill(pid, 9)
    run.finish(writer)
    assert temps_after_a_write() == [foreign]
    assert path.read_bytes() == b"old"


def test_readers_see_whole_files_while_threads_write_the_same_path(tmp_path):
    (path := tmp_path / "frame").write_bytes(bytes(50_000))
    writers = [
        threading.Thread(
            target=lambda n=n: [write_with("atomic_write", path, bytes([n]) * 50_000) for _ in range(15)]
        )
        for n in range(1, 5)
    ]
    for each in writers:
        each.start()
    seen = set()
    while not seen or any(each.is_alive() for each in writers):
        data = winsafe_mp.retry_io(path.read_bytes)()
        seen.add((len(data), len(set(data))))
        time.sleep(0.002)  # A reader that never lets go would starve every writer.
    assert (seen, names(tmp_path)) == ({(50_000, 1)}, ["frame"])


@ways
def test_only_must_keep_data_is_flushed_and_that_before_the_swap(tmp_path, monkeypatch, way):
    path, target_existed = tmp_path / "a.bin", []
    stock = os.fsync
    monkeypatch.setattr(os, "fsync", lambda fd: (target_existed.append(path.exists()), stock(fd)))
    write_with(way, tmp_path / "droppable.bin", b"x", best_effort=True)
    assert target_existed == []
    write_with(way, path, b"x")
    assert target_existed[0] is False


@ways
@posix_only
def test_permissions_are_kept(tmp_path, way):
    (path := tmp_path / "secret").write_bytes(b"old")
    path.chmod(0o660)
    write_with(way, path, b"new")
    write_with(way, tmp_path / "fresh", b"new")
    (tmp_path / "plain").touch()
    assert stat.S_IMODE(path.stat().st_mode) == 0o660
    assert (tmp_path / "fresh").stat().st_mode == (tmp_path / "plain").stat().st_mode


@real_windows_only
def test_the_access_list_is_kept(tmp_path):
    (path := tmp_path / "secret").write_bytes(b"old")
    subprocess.run(["icacls", path, "/grant", "*S-1-5-32-546:R"], check=True, timeout=DEADLINE)
    before = subprocess.check_output(["icacls", path], timeout=DEADLINE)
    write_with("atomic_write", path, b"new")
    after = subprocess.check_output(["icacls", path], timeout=DEADLINE)
    assert after.splitlines()[0] == before.splitlines()[0]


@ways
def test_a_link_stays_a_link(tmp_path, way):
    (tmp_path / "store").mkdir()
    link, real = tmp_path / "latest.pt", tmp_path / "store" / "blob"
    try:
        link.symlink_to(real)
    except OSError:
        pytest.skip("this account may not make links")
    if not link.is_symlink():
        pytest.skip("Wine makes no links")
    for data in (b"dangling at first", b"new"):
        write_with(way, link, data)
        assert (link.is_symlink(), real.read_bytes()) == (True, data)
    assert (names(tmp_path), names(real.parent)) == (["latest.pt", "store"], ["blob"])


@ways
@pytest.mark.parametrize("best_effort", [False, True])
def test_what_no_wait_can_cure_fails_at_once_with_its_own_error(tmp_path, caplog, way, best_effort):
    caplog.set_level("DEBUG", "winsafe_mp")
    (tmp_path / "folder.txt").mkdir()
    (locked := tmp_path / "read-only.txt").write_bytes(b"old")
    locked.chmod(stat.S_IREAD)
    cases = {
        "folder.txt": IsADirectoryError,
        "read-only.txt": PermissionError,
        "no/parent.txt": FileNotFoundError,
    }
    for name, kind in cases.items():
        with pytest.raises(OSError) as caught:
            write_with(way, tmp_path / name, b"new", best_effort=best_effort)
        assert (type(caught.value), Path(caught.value.filename)) == (kind, tmp_path / name)
    assert (locked.read_bytes(), names(tmp_path)) == (b"old", ["folder.txt", "read-only.txt"])
    assert "retrying" not in caplog.text
    locked.chmod(stat.S_IWRITE)


@pytest.mark.skipif(not os.path.exists("/dev/full") or WINDOWS, reason="needs /dev/full")
def test_a_full_disk_fails_at_once_and_keeps_the_old_content(tmp_path):
    (path := tmp_path / "a").write_bytes(b"old")
    with pytest.raises(OSError) as caught, atomic_write(path) as file, open("/dev/full", "wb") as full:
        os.dup2(full.fileno(), file.fileno())
        file.write("new")
    assert (caught.value.errno, path.read_bytes(), names(tmp_path)) == (errno.ENOSPC, b"old", ["a"])


@ways
@pytest.mark.parametrize(
    "name",
    ["pokémon 训练 run.txt", "n" * 241 + ".txt", "n" * 251 + ".zip", "/".join(["deep" * 12] * 7)],
    ids=["non-ascii", "245", "255", "past 260"],
)
def test_awkward_names(tmp_path, way, name):
    root = f"\\\\?\\{tmp_path}" if WINDOWS else tmp_path
    reachable = Path(root, name)
    reachable.parent.mkdir(parents=True, exist_ok=True)
    for data in (b"first", b"second"):
        write_with(way, tmp_path / name, data)
    assert (reachable.read_bytes(), names(reachable.parent)) == (b"second", [reachable.name])
    winsafe_mp.rmtree(tmp_path)
    assert not tmp_path.exists()


def test_bad_calls_say_what_to_do(tmp_path):
    path = tmp_path / "a.txt"
    with pytest.raises(ValueError, match="append"), atomic_write(path, "a"):
        pass
    with pytest.raises(ValueError, match="timeout"), atomic_write(path, timeout=-1):
        pass
    with pytest.raises(FileNotFoundError, match="Nothing was written"), atomic_path(path):
        pass
    with pytest.raises(TypeError, match="function that writes"):
        atomic(path)
    with pytest.raises(TypeError, match="atomic_write"):
        atomic(lambda fname, format: None)(sys.stdout, format="png")
    with pytest.raises(ValueError, match="would lose"):
        atomic(open)(path, "a")
    assert names(tmp_path) == []


def test_numpy_writers_add_their_own_suffix(tmp_path):
    array = np.arange(3)
    (tmp_path / "bare").mkdir()  # A folder of that name is no obstacle to bare.npy.
    atomic(np.save)(tmp_path / "bare", array)
    atomic(np.save)(arr=array, file=str(tmp_path / "keyword.npy"))
    atomic(np.save)(tmp_path / "other.dat", array)
    atomic(np.savez)(tmp_path / "v1.5", path=array)
    with atomic_path(tmp_path / "by_path") as temp:
        np.save(temp, array)
    assert names(tmp_path) == ["bare", "bare.npy", "by_path.npy", "keyword.npy", "other.dat.npy", "v1.5.npz"]
    assert np.load(tmp_path / "other.dat.npy").tolist() == [0, 1, 2]


def test_side_files_and_the_return_value_come_through(tmp_path):
    def export(title, destination):
        Path(destination).write_text(f"{title}: see {Path(destination).name}.data")
        Path(f"{destination}.data").write_text("weights")
        return 7

    assert atomic(export)("policy", str(tmp_path / "a.onnx")) == 7
    assert names(tmp_path) == ["a.onnx", "a.onnx.data"]
    assert (tmp_path / "a.onnx").read_text() == "policy: see a.onnx.data"


@needs("matplotlib", "PIL")
def test_images_get_the_format_of_their_suffix(tmp_path):
    import matplotlib.pyplot as plt
    from PIL import Image

    frame = np.zeros((4, 4, 3), np.uint8)
    atomic(plt.imsave, best_effort=True)(tmp_path / "a.jpeg", frame)
    atomic(plt.imsave)(arr=frame, fname=tmp_path / "b.png")
    atomic(Image.fromarray(frame).save)(tmp_path / "c.tiff")
    atomic(Image.Image.save)(Image.fromarray(frame), fp=tmp_path / "d.bmp")
    formats = []
    for name in names(tmp_path):
        with Image.open(tmp_path / name) as image:
            formats.append(image.format)
    assert formats == ["JPEG", "PNG", "TIFF", "BMP"]


@needs("pandas")
def test_tables_and_archives_carry_their_real_name(tmp_path):
    import pandas as pd

    table = pd.DataFrame({"reward": [1, 2]})
    for name in ("a.csv", "b.csv.gz", "c.csv.zip"):
        atomic(table.to_csv)(path_or_buf=tmp_path / name, index=False)
        assert pd.read_csv(tmp_path / name).equals(table)
    packed = (tmp_path / "b.csv.gz").read_bytes()
    assert (packed[10:16], gzip.decompress(packed).split()) == (b"b.csv\0", [b"reward", b"1", b"2"])
    with zipfile.ZipFile(tmp_path / "c.csv.zip") as archive:
        assert archive.namelist() == ["c.csv"]


@needs("stable_baselines3")
def test_torch_and_sb3_checkpoints(tmp_path):
    import torch
    from stable_baselines3 import PPO

    atomic(torch.save)("a string, not a path", str(tmp_path / "a.pt"))
    atomic(torch.save)(torch.ones(2), f=tmp_path / "b.pt")
    assert (torch.load(tmp_path / "a.pt"), torch.load(tmp_path / "b.pt").sum()) == ("a string, not a path", 2)
    atomic(PPO("MlpPolicy", "CartPole-v1", gamma=0.5).save)(tmp_path / "new" / "ppo")
    assert names(tmp_path / "new") == ["ppo.zip"]
    assert PPO.load(tmp_path / "new" / "ppo").gamma == 0.5
