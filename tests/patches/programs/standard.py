"""The standard library under `install()`, on Windows: deadlines, drops, and the fixes added to errors."""

import _winapi
import atexit
import ctypes
import errno
import logging.handlers
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from multiprocessing.shared_memory import SharedMemory
from pathlib import Path
from unittest import mock

import filelock
from pytest import raises, warns

import winsafe_mp
from tests.files.holds import held_until_retried
from winsafe_mp import FileBusyError, FileBusyWarning
from winsafe_mp._patches import files
from winsafe_mp._win32 import under_wine
from winsafe_mp.testing import held


@contextmanager
def sleeping_at_most(seconds):
    """Count the pauses that were asked for, which a loaded machine only makes fewer."""
    with mock.patch("time.sleep", wraps=time.sleep) as sleep:
        yield
    assert sum(call.args[0] for call in sleep.call_args_list) <= seconds + 0.05


@contextmanager
def held_files(folder):
    with ExitStack() as stack:
        for name in "ab":
            Path(folder, name).touch()
            stack.enter_context(held(Path(folder, name)))
        yield


def one_deadline_for_each_call():
    winsafe_mp.install(file_timeout=1)
    folder = tempfile.TemporaryDirectory()
    with held_files(folder.name):
        with sleeping_at_most(0.5):
            shutil.rmtree(folder.name, ignore_errors=True)
        errors = []
        with sleeping_at_most(1):
            shutil.rmtree(folder.name, onerror=lambda function, path, info: errors.append(info[0]))
        assert errors[:2] == [FileBusyError] * 2
        with sleeping_at_most(1), raises(OSError):  # Python 3.10 hides ours behind an error of its own.
            folder.cleanup()
    winsafe_mp.install(file_timeout=1000)
    with held_until_retried(Path(folder.name, "a")):
        folder.cleanup()
    assert not os.path.exists(folder.name)


def rotation_waits_once():
    logging.raiseExceptions = False
    handler = logging.handlers.RotatingFileHandler("a.log", maxBytes=10, backupCount=1)
    record = logging.makeLogRecord({"msg": "x" * 20})
    handler.handle(record)
    with held_until_retried("a.log", "write"):
        handler.handle(record)
    assert Path("a.log.1").read_text() == Path("a.log").read_text() == "x" * 20 + "\n"
    with held("a.log", share="write"), sleeping_at_most(2):
        for _ in range(5):
            handler.handle(record)
    handler.close()


def a_deletion_spares_what_is_written_meanwhile():
    source = "file = open('old/run.log', 'w'); print(flush=True); input(); file.write('score'); file.close()"
    logger = logging.getLogger("winsafe_mp")
    logger.setLevel(logging.INFO)
    os.mkdir("old")
    for delete, path in ((os.remove, "old/run.log"), (shutil.rmtree, "old"), (winsafe_mp.rmtree, "old")):
        with subprocess.Popen([sys.executable, "-c", source], stdin=-1, stdout=-1) as writer:
            writer.stdout.readline()

            def finish(record):  # It is called once the wait has begun.
                return writer.returncode is None and not writer.communicate(b"\n")

            with mock.patch.object(logger, "filter", finish), raises(PermissionError) as caught:
                delete(path)
        assert type(caught.value) is PermissionError
        assert Path("old/run.log").read_text() == "score"
    skipped = []
    with subprocess.Popen([sys.executable, "-c", source], stdin=-1, stdout=-1) as writer:
        writer.stdout.readline()

        def finish_two(record):
            if writer.returncode is None:
                began = time.time()
                writer.communicate(b"\n")
                for path in Path("old/next"), Path("old/other"):
                    while not path.exists() or path.stat().st_mtime <= began:  # File times lag by a tick.
                        path.touch()

        Path("old/before").touch()
        os.utime("old/before", (0, 0))
        with mock.patch.object(logger, "filter", finish_two):
            for name in "run.log", "before", "next", "next":  # A second try gets it.
                try:
                    os.remove(f"old/{name}")
                except PermissionError:
                    skipped.append(name)
    assert (skipped, sorted(os.listdir("old"))) == (["run.log", "next"], ["other", "run.log"])
    Path("old/other").unlink()  # This caller has not shown that it goes on after an error.
    atexit.register(os.remove, "old/run.log")  # It is called with no frame above it.
    logger.setLevel(logging.NOTSET)


def locks_keep_their_own_timing():
    lock = filelock.FileLock("a.lock")
    lock.acquire()
    with held("a.lock", share="write"), sleeping_at_most(0):
        lock.release()
        # As filelock 3 releases: it deletes the file, which the next owner has open already.
        with raises(PermissionError):
            exec(
                "def _release(): os.remove('a.lock')\n_release()", {"__name__": "filelock._windows", "os": os}
            )


def os_open_drops():
    Path("preview.txt").write_text("old")
    with held("preview.txt"), warns(FileBusyWarning):
        os.write(descriptor := os.open("preview.txt", os.O_WRONLY | os.O_TRUNC), b"new")
        os.close(descriptor)
    assert Path("preview.txt").read_text() == "old"


def copy_file(source, target, flags):
    if not ctypes.WinDLL("kernel32", use_last_error=True).CopyFileW(source, target, False):
        raise ctypes.WinError(ctypes.get_last_error())


def copies_wait():
    if sys.version_info >= (3, 12) and under_wine():  # It lacks CopyFile2, so its older form stands in.
        _winapi.CopyFile2.calls = files.copy(copy_file)
    for name in ("source", "target", "preview.bin"):
        Path(name).write_text(name)
    for name in ("source", "target"):
        with held_until_retried(name, "none"):
            shutil.copy2("source", "target")
    with held("preview.bin"), warns(FileBusyWarning):
        shutil.copy2("source", "preview.bin")
    assert (Path("target").read_text(), Path("preview.bin").read_text()) == ("source", "preview.bin")


def explained(kind, words, function, *arguments):
    with raises(kind, match=words) as caught:
        function(*arguments)
    assert type(caught.value) is kind
    assert words in str(pickle.loads(pickle.dumps(caught.value)))
    return caught.value


def errors_gain_their_fix():
    assert explained(FileExistsError, "os.replace", os.rename, "source", "target").winerror == 183
    explained(PermissionError, "os.fsync", os.open, ".", os.O_RDONLY)
    block = SharedMemory(create=True, size=8)
    block.close()
    explained(FileNotFoundError, "Keep the creator", SharedMemory, block.name)
    for path, mode in (("missing", "r"), ("missing/file", "w")):
        assert explained(FileNotFoundError, "No such", open, path, mode).strerror == os.strerror(errno.ENOENT)
    # Wine allows colons, and has no Controlled Folder Access.
    calls = (files.open_file, "w"), (files.open_descriptor, os.O_CREAT), (files.make_folder,)
    for change, *arguments in calls:
        function = change(mock.Mock(side_effect=OSError(errno.EINVAL, "Invalid", "a")))
        explained(OSError, "safe_name", function, "run 12:30:00", *arguments)
        function = change(mock.Mock(side_effect=OSError(errno.ENOENT, "Not found", "a")))
        explained(FileNotFoundError, "Controlled Folder Access", function, "new", *arguments)


one_deadline_for_each_call()
rotation_waits_once()
a_deletion_spares_what_is_written_meanwhile()
locks_keep_their_own_timing()
os_open_drops()
copies_wait()
errors_gain_their_fix()
print("done")
