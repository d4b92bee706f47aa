import sys

import winsafe_mp

if __name__ == "__main__":
    queue = winsafe_mp.Queue()
    put = lambda: [queue.put(bytes(1 << 20)) for _ in range(3)]  # noqa: E731
    put() if sys.argv[1] == "parent" else winsafe_mp.Process(target=put).start()
