import gc
import multiprocessing
import os

if __name__ == "__main__":
    gc.disable()
    counts = []
    for _ in range(3):
        with multiprocessing.Pool(1) as pool:
            pool.apply(abs, (0,))
        del pool
        counts.append(len(os.listdir("/dev/fd")))
    print(counts[2] - counts[1])
