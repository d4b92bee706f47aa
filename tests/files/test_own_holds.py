"""A file that this process holds. With the long timeout, a needless wait would end the test by its own."""

import io
import mmap
import multiprocessing
import os
import sqlite3
import tempfile
import threading
from contextlib import closing, contextmanager

import numpy as np
import pytest

import winsafe_mp
from winsafe_mp import FileBusyError

from ..support import needs, windows_only
from .holds import holding

pytestmark = [windows_only, pytest.mark.timeout(60)]
LONG = 1000


@pytest.fixture
def path(tmp_path):
    np.save(path := tmp_path / "weights.npy", np.zeros(3))
    return path


def bare_map(path):
    with open(path, "rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


@pytest.mark.parametrize(
    "hold",
    [lambda path: np.load(path, mmap_mode="r")._mmap, open, bare_map, sqlite3.connect],
    ids=["np.load", "open", "mmap", "native code"],
)
def test_it_fails_at_once_and_keeps_the_data(path, hold):
    with closing(hold(path)), pytest.raises(FileBusyError, match=r"(?s)this process.*close it") as caught:
        winsafe_mp.atomic(np.save, timeout=LONG)(path, np.ones(3))
    assert caught.value.holders == [f"this process (pid {os.getpid()})"]
    assert "droppable" not in str(caught.value)
    assert (np.load(path).sum(), np.load(caught.value.saved_as).sum()) == (0, 3)


def test_an_open_temporary_file_gets_its_own_fix():
    with tempfile.NamedTemporaryFile() as temp, pytest.raises(FileBusyError, match="delete=False"):
        winsafe_mp.retry_io(open, timeout=LONG)(temp.name, "wb")


def test_the_working_folder_is_a_hold_too(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(FileBusyError, match=r"os\.chdir"):
        winsafe_mp.rmtree(tmp_path, timeout=LONG)


@contextmanager
def after_many_tries(caplog, action):
    """Act only when every look at our own handles is long past."""

    def on_record(record):
        if record.getMessage().endswith("after try 9"):
            action()
        return True

    caplog.set_level("DEBUG", "winsafe_mp")
    caplog.handler.addFilter(on_record)
    yield
    caplog.handler.removeFilter(on_record)
    assert "after try 9" in caplog.text


def test_our_own_reader_does_not_hide_a_scanner(path, caplog):
    with open(path), holding(path) as release, after_many_tries(caplog, release):
        winsafe_mp.retry_io(path.write_text, timeout=LONG)("new")
    assert path.read_text() == "new"


def reads(path, opened, go_on):
    with open(path):
        opened.set()
        go_on.wait()


class Recorder:
    def __init__(self, path, opened, go_on):
        self.file = path.open()
        del path
        opened.set()
        go_on.wait()
        self.file.close()


@pytest.mark.parametrize("work", [reads, Recorder])
def test_a_thread_that_will_close_the_file_is_waited_for(path, caplog, work):
    opened, go_on = threading.Event(), threading.Event()
    threading.Thread(target=work, args=(path, opened, go_on), daemon=True).start()
    opened.wait()
    with after_many_tries(caplog, go_on.set):
        winsafe_mp.remove(path, timeout=LONG)
    assert not path.exists()


@pytest.mark.parametrize(
    "opener",
    [
        lambda path: (path.open().close,),
        lambda path: (os.close, [os.open(path, os.O_RDONLY)]),
        lambda path: (bare_map(path).close,),
    ],
    ids=["file", "descriptor", "map"],
)
def test_a_timer_that_will_close_the_file_is_waited_for(path, caplog, opener):
    timer = threading.Timer(LONG, *opener(path))
    timer.start()
    try:
        with after_many_tries(caplog, lambda: timer.function(*timer.args)):
            winsafe_mp.remove(path, timeout=LONG)
    finally:
        timer.cancel()
    assert not path.exists()


@needs("tqdm", "tensorboardX")
def test_the_threads_of_progress_bars_writers_and_queues_are_not_waited_for(tmp_path):
    from tensorboardX import SummaryWriter
    from tqdm import tqdm

    # Nothing is logged: the writer's thread could store it during the wait, which gives the stock error.
    with (
        tqdm(file=io.StringIO()),
        SummaryWriter(str(tmp_path)),
        closing(multiprocessing.Queue()) as queue,
    ):
        queue.put("starts the feeder thread")
        queue.get()
        with pytest.raises(FileBusyError, match="this process"):
            winsafe_mp.rmtree(tmp_path, timeout=LONG)


def test_a_handle_that_never_answers_is_left_out(path, monkeypatch):
    """Wine answers at once, where Windows waits for a call that is pending on the handle."""
    from winsafe_mp._win32 import win_events, win_holders

    stock, asked, go_on = win_holders._GetFileType, [], threading.Event()

    def file_type(handle):
        asked.append(handle)
        return go_on.wait() if handle == asked[0] else stock(handle)

    with open(path), open(os.devnull):
        extra = [win_events.create_event(manual_reset=True) for _ in range(50)]  # One is asked first.
        monkeypatch.setattr(win_holders, "_GetFileType", file_type)
        for _ in range(2):
            with pytest.raises(FileBusyError, match="this process"):
                winsafe_mp.remove(path, timeout=LONG)
    go_on.set()
    assert asked.count(asked[0]) == 1 and extra
