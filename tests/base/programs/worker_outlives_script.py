"""The last line is reached while a worker that is about to fail still runs."""

import multiprocessing.util

import winsafe_mp

winsafe_mp.install(log="run.log")


def work(exiting):
    exiting.wait(60)
    raise KeyError("after the last line")


if __name__ == "__main__":
    context = multiprocessing.get_context("spawn")
    exiting = context.Event()
    context.Process(target=work, args=(exiting,)).start()
    multiprocessing.util.Finalize(None, exiting.set, exitpriority=50)
