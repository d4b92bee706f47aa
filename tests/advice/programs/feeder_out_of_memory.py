import multiprocessing as mp


class Batch:
    def __reduce__(self):
        raise RuntimeError("Couldn't open shared file mapping, error code: <1455>")


items = mp.Queue()
items.put(Batch()), items.put(1), items.get()
