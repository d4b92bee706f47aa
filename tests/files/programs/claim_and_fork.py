import multiprocessing
import os
import time

import winsafe_mp

winsafe_mp.claim_dir(".")
fork = multiprocessing.get_context("fork")
(brief := fork.Process(target=int)).start()
brief.join()
fork.Process(target=lambda: (print(os.getppid(), flush=True), time.sleep(200))).start()
