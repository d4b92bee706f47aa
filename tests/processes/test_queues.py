import contextlib
import multiprocessing
import os
import queue as stock_queue
import signal
import threading
from pathlib import Path

import pytest

import winsafe_mp
from winsafe_mp import Process, Queue, WorkerDied, shutdown

from ..support import DEADLINE, METHODS, posix_only

PROGRAMS = Path(__file__).with_name("programs")


def started(target, *args, context=winsafe_mp):
    process = context.Process(target=target, args=args)
    process.start()
    return process


def produce(queue, items, then_fail=False):
    for item in items:
        queue.put(item)
    if then_fail:
        raise RuntimeError("producer bug")


def flood(queue, count, size):
    for number in range(count):
        queue.put((number, bytes(size)))


@pytest.mark.parametrize("method", METHODS)
def test_get_raises_only_once_it_is_drained_and_no_producer_is_left(method):
    context = winsafe_mp.get_context(method)
    queue, go = context.Queue(), context.Event()
    failing = started(produce, queue, [1, bytes(1 << 20)], True, context=context)
    slow = started(lambda: go.wait() and queue.put(3), context=context)
    assert [queue.get(), len(queue.get())] == [1, 1 << 20]
    failing.join(DEADLINE)
    with pytest.raises(stock_queue.Empty):
        queue.get(timeout=0.4)
    go.set()
    assert queue.get() == 3
    for arguments in ({}, {"timeout": DEADLINE}):
        with pytest.raises(WorkerDied, match="producer bug"):
            queue.get(**arguments)
    with pytest.raises(stock_queue.Empty):
        queue.get_nowait()
    slow.join(DEADLINE)


def test_a_loop_of_short_gets_learns_of_the_failure():
    queue = Queue()
    started(produce, queue, [], True).join(DEADLINE)
    with pytest.raises(WorkerDied, match="producer bug"):
        while True:
            with contextlib.suppress(stock_queue.Empty):
                queue.get(timeout=0.05)


def test_a_replacement_producer_makes_the_queue_whole_again():
    queue = Queue()
    dead = started(produce, queue, [], True)
    with pytest.raises(WorkerDied):
        queue.get()
    replacement = started(produce, queue, ["again"])
    assert queue.get() == "again"
    assert shutdown([dead, replacement], [queue]) == []
    with pytest.raises(stock_queue.Empty):
        queue.get(timeout=0.4)


def test_get_raises_when_the_survivors_only_wait_for_work(run):
    result = run(PROGRAMS / "idle_survivors.py")
    assert sorted(result.stdout.split()) == ["0.5", "1.0"]
    assert "WorkerDied" in result.stderr
    assert result.stderr.count(", in work") == 1


def test_an_unpicklable_item_raises_at_put_and_costs_no_room():
    queue = Queue(1)
    with pytest.raises(TypeError, match=r"<the dict>\['guard'\]"):
        queue.put({"guard": threading.Lock()})
    item = [1]
    queue.put_nowait(item)
    item.append(2)
    with pytest.raises(stock_queue.Full):
        queue.put(0, timeout=0.01)
    assert queue.get() == [1]
    queue.close()
    queue.join_thread()
    with pytest.raises(ValueError, match="closed"):
        queue.get()


def test_put_and_join_raise_when_the_consumers_have_failed():
    queue = winsafe_mp.get_context().JoinableQueue(1)
    consumer = started(lambda: (queue.get(), queue.task_done(), queue.get(), 1 / 0))
    queue.put(0)
    queue.join()
    for blocked in (lambda: [queue.put(each) for each in range(3)], queue.join):
        with pytest.raises(WorkerDied, match="ZeroDivisionError"):
            blocked()
    assert shutdown([consumer], [queue]) == [1]


def test_a_writer_killed_in_mid_message_jams_nothing():
    queue = Queue()
    victim = started(flood, queue, 1, 1 << 23)
    while queue.empty():
        victim.join(0.01)
    os.kill(victim.pid, getattr(signal, "SIGKILL", 15))
    victim.join(DEADLINE)
    other = started(produce, queue, ["whole"])
    item = queue.get(timeout=DEADLINE)
    # Windows may have buffered the whole first message. Part of one never comes out.
    assert item == "whole" or (item == (0, bytes(1 << 23)) and queue.get(timeout=DEADLINE) == "whole")
    with pytest.raises(WorkerDied):
        queue.get()
    other.join(DEADLINE)


def test_a_reader_killed_while_it_waits_jams_nothing():
    queue, (near, far) = Queue(), winsafe_mp.Pipe()
    victim = started(lambda: (far.send("waiting"), queue.get()))
    near.recv()
    victim.join(0.2)
    shutdown([victim], timeout=0)
    queue.put("mine")
    assert queue.get(timeout=DEADLINE) == "mine"


def test_many_writers_and_readers_lose_and_repeat_nothing():
    work, done = Queue(8), Queue()
    readers = [started(lambda: done.put([each[0] for each in iter(work.get, None)])) for _ in range(2)]
    writers = [started(flood, work, 100, size) for size in (10, 70_000)]
    for each in writers:
        each.join(DEADLINE)
    produce(work, [None, None])
    got = shutdown(readers, [done], timeout=DEADLINE)
    assert sorted(got[0] + got[1]) == sorted([*range(100)] * 2)


@pytest.mark.parametrize(
    "context", [winsafe_mp.get_context(), multiprocessing.get_context("spawn")], ids=["ours", "stock"]
)
def test_shutdown_joins_a_child_with_100_mb_queued_and_loses_nothing(context):
    queue = context.Queue()
    child = started(flood, queue, 100, 1 << 20, context=context)
    drained = shutdown([child], [queue], timeout=DEADLINE)
    assert [(number, len(data)) for number, data in drained] == [(each, 1 << 20) for each in range(100)]
    assert child.exitcode == 0


def test_shutdown_ends_a_child_that_ignores_terminate():
    queue, ready = Queue(), winsafe_mp.get_context().Event()

    def stubborn():
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        queue.put("last words")
        queue.close()
        queue.join_thread()
        ready.set()
        threading.Event().wait()

    child = started(stubborn)
    assert ready.wait(DEADLINE)
    assert shutdown([child, Process()], [queue], timeout=0.1) == ["last words"]
    assert not child.is_alive()


@posix_only
def test_shutdown_is_not_stuck_on_half_a_message_in_a_stock_queue():
    queue = multiprocessing.get_context("spawn").SimpleQueue()
    queue.put("whole")
    os.write(queue._writer.fileno(), (5000).to_bytes(4, "big") + bytes(10))
    with pytest.warns(RuntimeWarning, match="cut off"):
        assert shutdown([], [queue]) == ["whole"]


@pytest.mark.parametrize(
    ("arguments", "options"), [((["worker"],), {}), (([], [3]), {}), ((None,), {}), (([],), {"timeout": "5"})]
)
def test_shutdown_refuses_what_it_cannot_use(arguments, options):
    with pytest.raises(TypeError, match=r"shutdown\(\) takes|timeout"):
        shutdown(*arguments, **options)
