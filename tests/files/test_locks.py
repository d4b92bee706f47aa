import os
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import winsafe_mp
from winsafe_mp import FileBusyError, append, claim_dir, locked

from ..support import DEADLINE, METHODS, succeeded


def test_append_from_16_processes_loses_and_tears_nothing(run):
    source = """
        import winsafe_mp
        winsafe_mp.install()
        def work(rank, together):
            together.wait()
            for number in range(12):
                winsafe_mp.append("log", f"{rank} {number} {chr(97 + rank) * 9000}\\n", timeout=140)
        if __name__ == "__main__":
            together = winsafe_mp.get_context().Barrier(16)
            workers = [winsafe_mp.Process(target=work, args=(rank, together)) for rank in range(16)]
            [each.start() for each in workers]
            [each.join() for each in workers]
    """
    succeeded(run.script(source))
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
    result = run.script("""
        import multiprocessing, winsafe_mp
        winsafe_mp.claim_dir("out")
        if __name__ == "__main__":
            worker = multiprocessing.get_context("spawn").Process()
            worker.start()
            worker.join()
    """)
    assert "move claim_dir() under" in result.stderr


@pytest.mark.skipif("fork" not in METHODS, reason="needs fork")
def test_a_forked_child_neither_keeps_a_claim_alive_nor_ends_it(run):
    source = """if 1:
        import multiprocessing, os, time, winsafe_mp
        winsafe_mp.claim_dir(".")
        fork = multiprocessing.get_context("fork")
        (brief := fork.Process(target=int)).start()
        brief.join()
        fork.Process(target=lambda: (print(os.getppid(), flush=True), time.sleep(200))).start()
    """
    started = run.start("-c", source)
    parent = psutil.Process(int(started.stdout.readline()))
    with pytest.raises(FileBusyError):
        claim_dir(run.folder)
    parent.kill()
    started.wait(DEADLINE)
    claim_dir(run.folder).release()
    (orphan,) = run.survivors()
    orphan.kill()
    run.finish(started)
