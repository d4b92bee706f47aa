import os
import sys

import winsafe_mp

if __name__ == "__main__":
    far, near = winsafe_mp.Pipe(duplex=sys.argv[1] == "True")
    winsafe_mp.Process(target=lambda: len(far.recv_bytes()) == 1 << 20 and os._exit(4)).start()
    while True:
        near.send_bytes(bytes(1 << 20))
