import multiprocessing as mp
import sys

mp.set_start_method(sys.argv[1], force=True)
if __name__ == "__main__":
    import gc

    gc.disable()

    def start():
        near, far = mp.Pipe()
        mp.Process(target=id, args=(far,)).start()
        return near, __import__("weakref").ref(far)

    print(start()[1]())
