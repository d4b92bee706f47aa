import threading

import winsafe_mp

LOCK = threading.Lock()


def top(link):
    with LOCK:
        link.send("top")


if __name__ == "__main__":

    def guarded(link):
        top(link)
        link.send("guarded")

    near, far = winsafe_mp.Pipe()
    winsafe_mp.Process(target=guarded, args=(far,)).start()
    print(near.recv(), near.recv())
