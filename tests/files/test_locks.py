import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

import winsafe_mp
from winsafe_mp import FileBusyError, append, claim_dir, locked

from ..support import DEADLINE, METHODS, succeeded

PROGRAMS = Path(__file__).with_name("programs")


def test_append_from_16_processes_loses_and_tears_nothing(run):
    succeeded(run(PROGRAMS / "sixteen_appenders.py"))
    expected = [f"{rank} {number} {chr(97 + rank) * 9000}" for rank in range(16) for number in range(12)]
    assert sorted((run.folder / "log").read_text().splitlines()) == sorted(expected)


def test_append_adds_nothing_and_marks_an_encoding_once(tmp_path):
    for text in ("é\n", "b"):
        append(tmp_path / "a.csv", text, encoding="utf-8-sig")
    append(tmp_path / "a.csv", b"\xff")
    assert (tmp_path / "a.csv").read_bytes() == b"\xef\xbb\xbf\xc3\xa9\nb\xff"
    with pytest.raises(TypeError, match=r"json\.dumps"):
        append(tmp_path / "a.csv", {})
    with pytest.raises(FileNotFoundError):
        append(tmp_path / "no" / "a.csv", "x")


def test_a_lock_excludes_other_threads_but_not_its_holder(tmp_path):
    path = tmp_path / ("n" * 251 + ".csv")
    with ThreadPoolExecutor(1) as other:
        with locked(path):
            append(path, "mine")
            error = other.submit(append, path, "theirs", timeout=0.05).exception(DEADLINE)
        other.submit(append, path, " later").result(DEADLINE)
    assert isinstance(error, FileBusyError)
    assert isinstance(error, TimeoutError)
    read = winsafe_mp._files.names.reachable
    with open(read(path)) as log, open(read(error.saved_as)) as kept:
        assert (log.read(), kept.read()) == ("mine later", "theirs")


def hold(folder, link):
    claim_dir(folder)
    with locked(os.path.join(folder, "log")):
        link.send(None)
        threading.Event().wait()


def test_a_claim_names_its_owner_and_a_crash_frees_claims_and_locks(tmp_path):
    folder, (near, far) = tmp_path / "runs" / "1", winsafe_mp.Pipe()
    owner = winsafe_mp.Process(target=hold, args=(folder, far), daemon=True)
    owner.start()
    near.recv()
    with pytest.raises(FileBusyError, match=f"pid {owner.pid}"):
        claim_dir(folder)
    with pytest.raises(TimeoutError), locked(folder / "log", 0):
        pass
    owner.kill()
    owner.join(DEADLINE)
    with claim_dir(folder) as claimed, locked(folder / "log"):
        assert claimed == folder
        with pytest.raises(FileBusyError, match="this process"):
            claim_dir(folder)
    claim_dir(folder).release()


def test_a_claim_outside_the_main_guard_is_told_to_move(run):
    result = run(PROGRAMS / "claim_outside_the_guard.py")
    assert "move claim_dir() under" in result.stderr


@pytest.mark.skipif("fork" not in METHODS, reason="needs fork")
def test_a_forked_child_neither_keeps_a_claim_alive_nor_ends_it(run):
    started = run.start("-c", (PROGRAMS / "claim_and_fork.py").read_text())
    parent = psutil.Process(int(started.stdout.readline()))
    with pytest.raises(FileBusyError):
        claim_dir(run.folder)
    parent.kill()
    started.wait(DEADLINE)
    claim_dir(run.folder).release()
    (orphan,) = run.survivors()
    orphan.kill()
    run.finish(started)
