"""What plain pickle refuses travels through queues and pools, and never changes what the receiver has."""

import multiprocessing
import pickle
import threading
from multiprocessing.reduction import ForkingPickler

import pytest

from winsafe_mp._pickling.messages import dumps

from ..support import succeeded


def test_what_pickle_accepts_is_pickled_as_multiprocessing_does():
    value = {"info": [1.5, range(3)], "function": succeeded}
    assert dumps(value) == bytes(ForkingPickler.dumps(value))


@pytest.mark.parametrize("rest", [lambda: 1, threading.Lock()], ids=["second try", "refused"])
def test_a_failed_try_leaves_no_duplicate_of_a_pipe_end(rest):
    reader, writer = multiprocessing.Pipe(duplex=False)
    try:
        pickle.loads(dumps([writer, rest]))[0].close()
    except TypeError as error:
        assert "obj[1]\n    is a thread lock" in str(error)
    writer.close()
    with reader, pytest.raises(EOFError):
        reader.recv()


def test_an_open_file_is_never_turned_into_a_copy():
    with open(__file__) as file, pytest.raises(TypeError, match=r"info.<closure 'file'>\n +is an open file"):
        dumps(reading := lambda: file.read(), [("info", reading)])


def test_lambdas_closures_and_local_classes_travel(run):
    script = """
        import dataclasses, enum, multiprocessing as mp, threading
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
                    assert pool.map(lambda reward: GAMMA * locking(reward), [1, 2]) == [GAMMA, 2 * GAMMA]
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
    """
    printed = succeeded(run.script(script))
    assert "the global 'late'" in printed and "is a thread lock" in printed and "Fix: " in printed


def test_each_message_is_pickled_as_by_a_new_stock_pickler(run):
    source = """
        import copyreg, sys, weakref
        from multiprocessing.reduction import ForkingPickler
        if sys.argv[1:]:
            import winsafe_mp; winsafe_mp.install()

        class Plain: pass
        class Nested:
            def __reduce__(self): return bytes, (bytes(ForkingPickler.dumps("inner")),)

        def show(value, *protocol): kept.append(ForkingPickler.dumps(value, *protocol))

        kept, growing, plain = [], ["word"], Plain()
        for value in growing, plain, [Nested(), growing], bytes(5000), None, growing:
            show(value)
            growing.append(len(kept))
        show(growing, 2)
        copyreg.pickle(Plain, lambda _: (str, ("copyreg",)))
        show(plain)
        ForkingPickler.register(Plain, lambda _: (str, ("registered",)))
        show(plain)
        freed = weakref.ref(plain)
        del plain
        print(freed(), *map(bytes, kept))
        kept.clear()
    """
    assert succeeded(run.script(source, "protected")) == succeeded(run.script(source))


@pytest.mark.parametrize("collected", ["before", "after"])
def test_a_del_method_can_pickle_a_message_during_exit(run, collected):
    """The last collection closes files in an order that earlier collections have decided."""
    source = """
        import gc, sys
        from multiprocessing.reduction import ForkingPickler

        class Env:
            def __del__(self): print(ForkingPickler.loads(ForkingPickler.dumps("close")))

        ForkingPickler.dumps("step")
        if "before" in sys.argv: gc.collect()
        env = Env()
        env.itself = env
        if "after" in sys.argv: gc.collect()
    """
    script = run.write("main.py", source)
    assert succeeded(run.protected(script, collected)) == succeeded(run(script, collected)) == "close\n"
