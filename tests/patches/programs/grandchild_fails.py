import sys
from multiprocessing import Process, set_start_method
from multiprocessing.connection import Pipe, wait


def leaf(link):
    raise KeyError("deep down")


def supervise(target):
    near, far = Pipe()
    Process(target=target, args=(far,)).start()
    assert wait([near]) == [near]  # `far` is still open here, so there will be no EOF.
    near.recv()


def middle(link):
    supervise(leaf)


if __name__ == "__main__":
    set_start_method(sys.argv[1])
    import winsafe_mp

    winsafe_mp.install()
    supervise(middle)
