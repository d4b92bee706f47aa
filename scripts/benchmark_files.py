"""What the protection of files costs when no file is held."""

import inspect
import os
import tempfile

from benchmark_timing import fresh, take_turns


def files():
    return {**fresh(inner_small_files), **fresh(inner_checkpoint)}


def ratio(stock, ours, **timing):
    rates = take_turns({"stock": stock, "ours": ours}, **timing)
    return rates["stock"] / rates["ours"]


def inner_small_files():
    def bare_write():
        with stock_open(temp := f"{path}.{os.getpid()}.tmp", "wb") as file:
            file.write(data)
        stock_replace(temp, path)

    def atomic_write():
        with winsafe_mp.atomic_write(path, "wb", best_effort=True) as file:
            file.write(data)

    stock_open, stock_replace, timing = open, os.replace, {"rounds": 101, "seconds": 0.03}
    import winsafe_mp

    with tempfile.TemporaryDirectory() as folder:
        path, data = os.path.join(folder, "frame.jpg"), os.urandom(20_000)
        results = {"droppable write, times bare": ratio(bare_write, atomic_write, **timing)}
        winsafe_mp.install()
        results["open(), times stock"] = ratio(
            lambda: stock_open(path, "rb").close(), lambda: open(path, "rb").close(), **timing
        )
    return results


def inner_checkpoint():
    import torch

    import winsafe_mp

    def plain_save():
        stock_save(state, plain)
        with open(plain, "r+b") as file:
            os.fsync(file.fileno())

    winsafe_mp.install()
    stock_save, state = inspect.unwrap(torch.save), [torch.rand(2_500_000) for _ in range(10)]
    with tempfile.TemporaryDirectory() as folder:
        plain, protected = os.path.join(folder, "plain.pt"), os.path.join(folder, "protected.pt")
        # Each round is one save, over the file of the round before.
        times = ratio(plain_save, lambda: torch.save(state, protected), rounds=21, seconds=0.001)
    return {"100 MB torch.save, times a plain one with fsync": times}
