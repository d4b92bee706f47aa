import multiprocessing
import os
import time

import psutil

counts = []
os.register_at_fork(before=lambda: counts.append(psutil.Process().num_threads()))
import winsafe_mp  # noqa: E402

winsafe_mp.install()
for _ in range(3):
    multiprocessing.get_context("fork").Process(target=time.sleep, args=(1,), daemon=True).start()
print(counts)
