import multiprocessing

import winsafe_mp

winsafe_mp.claim_dir("out")
if __name__ == "__main__":
    worker = multiprocessing.get_context("spawn").Process()
    worker.start()
    worker.join()
