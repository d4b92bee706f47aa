import multiprocessing
import os

import winsafe_mp
from winsafe_mp._base.settings import settings

winsafe_mp.install(file_timeout=5, droppable="b*")
winsafe_mp.install()


def work():
    print(settings.file_timeout, settings.droppable, os.environ["OPENBLAS_NUM_THREADS"])
    raise KeyError("for the morning after")


if __name__ == "__main__":
    os.chdir("..")
    multiprocessing.get_context("spawn").Process(target=work).start()
    assert "OPENBLAS_NUM_THREADS" not in os.environ
