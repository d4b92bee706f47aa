import os

import winsafe_mp

if __name__ == "__main__":
    near, far = winsafe_mp.Pipe()
    winsafe_mp.Process(target=lambda link: os._exit(3), args=(far,)).start()
    far.close()
    try:
        {}["the first error"]
    finally:
        near.recv()
