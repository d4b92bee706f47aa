import multiprocessing
import time

if __name__ == "__main__":
    try:
        with multiprocessing.Pool(2, (ready := multiprocessing.Barrier(3)).wait) as pool:
            ready.wait()
            result = pool.map_async(time.sleep, [1000] * 2)
            result.wait(0.5)
            print("ready", flush=True)
            result.get()
    except KeyboardInterrupt:
        print("interrupted")
