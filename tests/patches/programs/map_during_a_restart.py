"""Call `map` while the pool's only worker is being replaced, and print the chunk sizes and results."""

import multiprocessing
import threading

replacing, called = threading.Event(), threading.Event()


class SlowToReplace(multiprocessing.get_context("spawn").Process):
    def start(self):
        if threading.current_thread() is not threading.main_thread():
            replacing.set()
            called.wait()
        super().start()


if __name__ == "__main__":
    context = multiprocessing.get_context("spawn")
    context.Process = SlowToReplace
    with context.Pool(1, maxtasksperchild=1) as pool:
        try:
            pool.apply(int)
            replacing.wait()
            results = [
                pool.map_async(abs, [-1]),
                pool.starmap_async(pow, ((2, each) for each in range(5))),
                pool.map_async(abs, []),
            ]
        finally:
            called.set()
        print([each._chunksize for each in results], [each.get() for each in results])
