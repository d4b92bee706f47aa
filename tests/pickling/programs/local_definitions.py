"""Send lambdas, closures and local classes through a pool, an executor and a queue."""

import dataclasses
import enum
import multiprocessing as mp
import threading
from concurrent.futures import ProcessPoolExecutor

import winsafe_mp

winsafe_mp.install()

LEVEL, STATE, GAMMA, lock = 1, {}, 1, threading.Lock()


class Episode:
    weight = 1


def set_up():
    global LEVEL, simulator
    LEVEL, simulator, STATE["ready"] = 7, "running", True


def locking(value):
    with lock:
        return value


def local():
    class Move(enum.Enum):
        UP = 1

    @dataclasses.dataclass
    class Step:
        move: Move
        made = 0

    count = 0

    def add():
        nonlocal count
        count += 1

    def step():
        Step.made += 1
        return Step(Move.UP), Step.made, Episode(), lambda: "reply"

    return Move, Step, step, add, lambda: count


if __name__ == "__main__":
    context = mp.get_context("spawn")
    Move, Step, step, add, read = local()
    with context.Pool(1, set_up) as pool:
        for GAMMA in (2, 3):
            assert pool.map(lambda reward: GAMMA * locking(reward), [1, 2]) == [GAMMA, 2 * GAMMA]  # noqa: B023
        seen = pool.apply(lambda: (LEVEL, STATE, simulator, GAMMA, lock.locked()))
        assert seen == (7, {"ready": True}, "running", 3, False), seen
        assert pool.apply(lambda: (add(), add(), read())[2]) == 2

        Episode.weight = 5
        results = [pool.apply(step) for _ in range(2)]
        assert [each[:2] for each in results] == [(Step(Move.UP), 1), (Step(Move.UP), 2)]
        assert (Step.made, type(results[0][2]), Episode.weight) == (0, Episode, 5)
        assert results[0][3]() == "reply"

        late = threading.Lock()
        try:
            pool.apply(lambda: late.locked())
        except Exception as error:
            print(error)
    with ProcessPoolExecutor(1, context) as executor:
        assert executor.submit(lambda step: step, Step(Move.UP)).result() == Step(Move.UP)
    queue = context.Queue()
    queue.put(lambda: GAMMA)
    assert queue.get()() == 3
