import io
import multiprocessing
import os
import pickle
import stat
from pathlib import Path

early_open = open
import winsafe_mp  # noqa: E402
from tests.files.holds import held_until_retried  # noqa: E402

ACTIONS = [
    lambda: open("held", "w").close(),
    lambda: os.close(os.open("held", os.O_RDONLY)),
    lambda: Path("held").read_text(),
    lambda: os.replace("spare", "held"),
    lambda: Path("spare").replace("held"),
    lambda: os.rename("held", "renamed"),
    lambda: os.remove("held"),
    lambda: os.unlink(b"held"),
    lambda: Path("held").unlink(),
]


def work():
    for action in ACTIONS:
        Path("held").touch(), Path("spare").touch()
        with held_until_retried("held", "none"):
            action()
    Path("read-only").touch()
    os.chmod("read-only", stat.S_IREAD)
    for refused in ('open(".")', 'os.remove("read-only")', 'os.replace("renamed", "..")'):
        try:
            eval(refused)
        except OSError as error:
            print(type(error).__name__, end=" ")
    os.chmod("read-only", stat.S_IWRITE)

    class Keeper:
        opener = open

    assert Keeper().opener is io.open is pickle.loads(pickle.dumps(open))
    assert pickle.loads(pickle.dumps(os.remove)) is os.remove


if __name__ == "__main__":
    winsafe_mp.install(file_timeout=1000)
    assert pickle.loads(pickle.dumps(early_open)) is early_open
    multiprocessing.Process(target=work).start()
