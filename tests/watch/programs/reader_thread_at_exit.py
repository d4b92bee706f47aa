import threading

import winsafe_mp


def read_in_the_background():
    queue, seen = winsafe_mp.Queue(), threading.Event()
    threading.Thread(target=lambda: [seen.set() for _ in iter(queue.get, None)], daemon=True).start()
    queue.put(1)
    seen.wait()


if __name__ == "__main__":
    worker = winsafe_mp.Process(target=read_in_the_background)
    worker.start()
    read_in_the_background()
    worker.join()
    print(worker.exitcode)
