"""A hand-made vector env on stock multiprocessing: trainer.py PACKAGE METHOD SCENE [FLAGS]."""

import importlib
import os
import sys
import threading
import time

PACKAGE, METHOD, SCENE, *FLAGS = sys.argv[1:]
context = importlib.import_module(PACKAGE).get_context(METHOD)
if METHOD == "forkserver":  # Some fork servers import the script ahead of time, without its arguments.
    context.set_forkserver_preload([])


def explode(rank):
    raise LookupError(f"no level in {'any' if SCENE == 'all fail' else rank}")


def serve(link, other_end, rank):
    other_end.close()
    if SCENE == "all fail":
        explode(rank)
    try:
        while (order := link.recv()) != "stop":
            if SCENE == "one fails" and rank == 1 and order != "reset":
                explode(rank)
            if order == "hog":
                link.send("hogging")
                sum(range(1 << 60))  # Never lets go of the GIL.
            link.send(order)
    except KeyboardInterrupt:
        time.sleep(0.3)  # Cleanup that takes longer than the parent needs to exit.
        open(f"cleaned-{rank}", "w").close()
        raise


class Envs:
    def __init__(self):
        pipes = [context.Pipe() for _ in range(3)]
        self.links, self.ends, self.workers = [near for near, _ in pipes], [], []
        self.flags = FLAGS  # `__del__` can run after the globals are gone.
        for rank, (near, far) in enumerate(pipes):
            daemon = "non-daemon" not in FLAGS
            self.workers.append(
                context.Process(target=serve, args=(far, near, rank), name=f"rank-{rank}", daemon=daemon)
            )
            self.workers[-1].start()
            self.ends.append(far) if "keep-ends" in FLAGS else far.close()

    def step(self, order):
        for link in self.links:
            link.send(order)
        return [link.recv() for link in self.links]

    def __del__(self):
        if "del" in self.flags:
            for link in self.links:
                link.send("stop")
            for link in self.links if "ack" in self.flags else ():
                link.recv()
            for link, worker in zip(self.links, self.workers, strict=True):
                worker.join()
                link.close()


def main():
    global envs
    envs = Envs()
    if SCENE == "one fails":
        envs.step("reset")  # A long wait for the start of another worker would print the failure early.
    try:
        envs.step("go")
    except EOFError:
        if "catch" not in FLAGS:
            raise
    finally:
        if "finally" in FLAGS:
            envs.links[0].recv()  # As SB3's close() does, for a reply that the failed step has read.
    if SCENE == "parent fails":
        raise ZeroDivisionError("the trainer's own bug")
    if SCENE in ("waits", "hogs"):
        envs.step("hog" if SCENE == "hogs" else "go")
        try:
            print("ready", os.getpid(), flush=True)
            while True:
                time.sleep(0.05)
        except KeyboardInterrupt:
            if "catch" not in FLAGS:
                raise
    print("finished")


if __name__ == "__main__":
    if "thread" in FLAGS:
        starter = threading.Thread(target=lambda: globals().update(early=Envs()))
        starter.start()
        starter.join()
        assert early.step("go") == ["go"] * 3  # noqa: F821 - they must outlive the thread that started them.
    main()
