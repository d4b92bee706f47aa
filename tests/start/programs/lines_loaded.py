"""Print how many of the package's lines each kind of worker has loaded."""

import multiprocessing as mp
import sys
from concurrent.futures import ProcessPoolExecutor

import winsafe_mp

winsafe_mp.install()


def lines():
    total = 0
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "winsafe_mp":
            with open(module.__file__, "rb") as file:
                total += file.read().count(b"\n")
    return total


def answer(items):
    items.put(0)
    items.put(lines())


if __name__ == "__main__":
    context = mp.get_context("spawn")
    context.Process(target=answer, args=(items := context.Queue(),), daemon=True).start()
    print(items.get() + items.get())
    with context.Pool(1) as pool, ProcessPoolExecutor(1, context) as executor:
        print(max(pool.apply(lines) for _ in range(2)))
        print(max(executor.submit(lines).result() for _ in range(2)))
