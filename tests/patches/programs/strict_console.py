import sys

import winsafe_mp

sys.stderr.reconfigure(encoding=sys.argv[1], errors="strict")
TEXT = "管道已结束 la canalización \U0001f3ae \udcff"


def work(link):
    raise OSError(TEXT)


if __name__ == "__main__":
    near, far = winsafe_mp.Pipe()
    winsafe_mp.Process(target=work, args=(far,)).start()
    try:
        near.recv()
    except winsafe_mp.WorkerDied as error:
        assert TEXT in error.traceback
