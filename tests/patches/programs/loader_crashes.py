import faulthandler
import os
import sys
import time

from torch.utils.data import DataLoader


def decode_frame(batch):
    if batch == [1]:
        while not os.path.exists("go"):
            time.sleep(0.01)
        faulthandler._sigsegv()


if __name__ == "__main__":
    for _ in DataLoader(range(4), num_workers=1, collate_fn=decode_frame):
        open("go", "w").close()
        time.sleep(int(sys.argv[1]))  # Off Windows, torch raises from a signal handler.
