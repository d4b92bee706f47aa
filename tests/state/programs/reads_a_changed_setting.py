"""Each task reads a setting that the guard changes: reads_a_changed_setting.py TASK."""

import multiprocessing as mp
import sys

settings = {"lr": 1}


def changes_another_part():
    settings["calls"] = 1
    return settings["lr"]


def imports_the_module():
    import config

    return config.settings["lr"]


def imports_the_name():
    from config import settings

    return settings["lr"]


if __name__ == "__main__":
    import config

    config.settings["lr"] = settings["lr"] = 2
    work = globals()[sys.argv[1]]
    with mp.get_context("spawn").Pool(1) as pool:
        print(pool.apply(work), pool.apply(work))
