import multiprocessing
import pathlib


def work():
    import sys

    sys.modules["torch"] = None  # It would import torch, which takes long and changes nothing.
    import tensorboardX

    writer = tensorboardX.SummaryWriter("logs")
    for step in range(30):
        writer.add_scalar("some_scalar", step, step)


if __name__ == "__main__":
    worker = multiprocessing.get_context("spawn").Process(target=work)
    worker.start()
    worker.join()
    print(sum(each.read_bytes().count(b"some_scalar") for each in pathlib.Path("logs").iterdir()))
