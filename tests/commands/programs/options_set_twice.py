import multiprocessing
import os

import winsafe_mp
from winsafe_mp._base.settings import settings as s


def show():
    print(s.like_fork, s.stall_report, os.path.basename(s.rescue), s.fast_envs, s.workers, s.restarts)


winsafe_mp.install(stall_report=5, rescue="first", fast_envs=True, like_fork=False)
if __name__ == "__main__":
    winsafe_mp.install(stall_report=None, rescue="second", fast_envs=False)
    winsafe_mp.install()
    show()
    multiprocessing.get_context("spawn").Process(target=show).start()
