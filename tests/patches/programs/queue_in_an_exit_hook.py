import atexit
import multiprocessing
import sys

import winsafe_mp


def work():
    items = multiprocessing.Queue()
    items.put("early")
    atexit.register(lambda: (items.put("late"), print(items.get(), items.get(timeout=20))))


if __name__ == "__main__":
    winsafe_mp.install()
    multiprocessing.get_context(sys.argv[1]).Process(target=work).start()
