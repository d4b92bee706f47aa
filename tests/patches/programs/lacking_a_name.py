"""Use a pool on a Python that lacks a private name: lacking_a_name.py MODULE NAME."""

import importlib
import multiprocessing.pool
import sys
import warnings

import winsafe_mp

if __name__ == "__main__":
    stock = multiprocessing.Process.start, multiprocessing.pool.ApplyResult.get
    *path, name = sys.argv[2].split(".")
    owner = importlib.import_module(sys.argv[1])
    owner = getattr(owner, path[0]) if path else owner
    hidden = getattr(owner, name)
    delattr(owner, name)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        winsafe_mp.install()
        winsafe_mp.install()
    setattr(owner, name, hidden)
    print(*(each.message for each in caught), sep="\n")
    print(multiprocessing.Process.start is stock[0], multiprocessing.pool.ApplyResult.get is stock[1])
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply(abs, [-1]))
