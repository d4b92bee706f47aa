import multiprocessing
import os

import joblib

import winsafe_mp


def trial():
    if os.name == "nt":
        from tests.files.holds import held_until_retried

        open("a", "w").close()
        with held_until_retried("a"):
            open("a", "w").close()
    from winsafe_mp._base.settings import settings

    return multiprocessing.current_process().name[:4], settings.installed, settings.droppable


winsafe_mp.install(droppable=["preview*"])
print(*joblib.Parallel(2)([joblib.delayed(trial)()]))
