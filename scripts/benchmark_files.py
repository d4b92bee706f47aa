"""What the protection of files costs when no file is held."""

import builtins
import inspect
import itertools
import json
import os
import tempfile
import time
from unittest import mock

from benchmark_timing import fresh, take_turns


def files():
    return {**fresh(inner_small_files), **fresh(inner_checkpoint), **fresh(inner_small_saves)}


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

    def to_new_name(save):
        save(state, path := os.path.join(folder, "new.pt"))
        os.remove(path)

    winsafe_mp.install()
    stock_save, state = inspect.unwrap(torch.save), [torch.rand(2_500_000) for _ in range(10)]
    with tempfile.TemporaryDirectory() as folder:
        plain, protected = os.path.join(folder, "plain.pt"), os.path.join(folder, "protected.pt")
        # Each round is one save, over the file of the round before.
        times = ratio(plain_save, lambda: torch.save(state, protected), rounds=21, seconds=0.001)
        new_times = ratio(
            lambda: to_new_name(stock_save), lambda: to_new_name(torch.save), rounds=21, seconds=0.001
        )
    return {
        "100 MB torch.save, times a plain one with fsync": times,
        "100 MB torch.save under a new name, times stock": new_times,
    }


def inner_small_saves():
    """Time 10,000 saves of each kind, stock and ours by turns of 500."""
    import numpy as np

    import winsafe_mp

    def times_stock(stock, ours):
        seconds, numbers = {stock: 0.0, ours: 0.0}, itertools.count()
        for save in (stock, ours, ours, stock) * 10:
            with mock.patch("builtins.open", stock_open if save is stock else builtins.open):
                started = time.perf_counter()
                for number in itertools.islice(numbers, 500):
                    save(number)
                seconds[save] += time.perf_counter() - started
        return seconds[ours] / seconds[stock]

    def dump(path):
        with open(path, "w") as file:
            json.dump({"step": 1}, file)

    stock_open, array = open, np.ones(100)
    winsafe_mp.install()
    stock_save = inspect.unwrap(np.save)
    with tempfile.TemporaryDirectory() as folder:
        return {
            "small np.save under new names, times stock": times_stock(
                lambda number: stock_save(f"{folder}/{number}.npy", array),
                lambda number: np.save(f"{folder}/{number}.npy", array),
            ),
            "small np.save over one file, times stock": times_stock(
                lambda _: stock_save(f"{folder}/a.npy", array), lambda _: np.save(f"{folder}/b.npy", array)
            ),
            "small json.dump over one file, times stock": times_stock(
                lambda _: dump(f"{folder}/a.json"), lambda _: dump(f"{folder}/b.json")
            ),
        }
