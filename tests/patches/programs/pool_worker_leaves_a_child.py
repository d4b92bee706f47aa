import multiprocessing as mp
import os

if __name__ == "__main__":
    os.mkfifo("go")
    with mp.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        print(pool.map(os.system, ["cat go &", "echo done > go"], chunksize=1))
