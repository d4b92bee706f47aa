"""Programs that hang without the library: stuck.py METHOD SCENE."""

import concurrent.futures
import io
import multiprocessing
import os
import signal
import sys
import threading
import time

import winsafe_mp
from winsafe_mp._watch.connection import Wire


def started(target, *args, **options):
    process = context.Process(target=target, args=args, **options)
    process.start()
    return process


def explode(*held):
    raise LookupError("planted bug")


def be_killed(*held):
    os.kill(os.getpid(), getattr(signal, "SIGKILL", 9))


def idle():
    while True:
        time.sleep(0.05)


def outcome(action, *args):
    """Print how a call that cannot succeed ends."""
    try:
        print("returned", action(*args), flush=True)
    except winsafe_mp.WorkerDied as error:
        print(f"died {'in explode' in error.traceback}\n", end="", flush=True)  # One write: others print too.


# A failure ends the waits that nobody else can.


def queue_get():
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C's handler is no way out.
    started(idle, daemon=True)
    items = context.Queue()
    started(explode, items)
    outcome(items.get)


def queue_get_beside_helpers():
    import tensorboardX
    import tqdm
    from tensorboard.summary.writer.event_file_writer import EventFileWriter

    with context.Pool(1) as pool, tqdm.tqdm(file=io.StringIO()), tensorboardX.SummaryWriter("x") as board:
        pool.apply(abs, (0,))
        board.add_scalar("reward", 1)
        events, items = EventFileWriter("events"), context.Queue()
        items.put(1), items.get()
        print(threading.active_count() - 1, "threads")
        started(explode, items)
        outcome(items.get)
        events.close()


def kept_alive_by_a_thread():
    items = context.Queue()
    threading.Thread(target=put_at_last, args=(items,), name="watchdog").start()
    started(explode, items)
    outcome(items.get)


def simple_queue_get():
    items = context.SimpleQueue()
    started(explode, items)
    outcome(items.get)


def put_for_ever(items):
    while True:
        items.put(bytes(100_000))


def queue_put():
    items = context.Queue(3)
    started(explode, items)
    outcome(put_for_ever, items)


def queue_join():
    items = context.JoinableQueue()
    items.put("task")
    started(explode, items)
    outcome(items.join)


def event_wait():
    event = context.Event()
    started(explode, event)
    outcome(event.wait)


def explode_holding(lock):
    lock.acquire()
    explode()


def lock_acquire():
    lock = context.Lock()
    started(explode_holding, lock).join()
    outcome(lock.acquire)
    outcome(lock.__enter__)


def relay(source, items):
    while True:
        items.put(source.get())


def chain_of_queues():
    source, items = context.Queue(), context.Queue()
    started(relay, source, items)
    started(explode, source)
    outcome(items.get)


def meet(barrier):
    outcome(barrier.wait)


def barrier_among_workers():
    barrier = context.Barrier(3)
    for worker in [started(target, barrier) for target in (meet, meet, explode)]:
        worker.join()


def act(weights):
    outcome(weights.get)


def actors_of_a_killed_learner():
    winsafe_mp.install(stall_report=None)
    weights = context.Queue()
    for worker in [started(target, weights) for target in (act, act, be_killed)]:
        worker.join()


def explode_with_a_helper(link):
    multiprocessing.Process(target=time.sleep, args=(30,)).start()
    be_killed()


def pipe_kept_by_a_grandchild():
    near, far = context.Pipe()
    started(explode_with_a_helper, far)
    far.close()
    outcome(near.recv)


# A worker cannot exit until its items are read.


def fill(items, first):
    for number in range(first, first + 20):
        items.put((number, bytes(50_000)))


def drained(items):
    numbers = []
    while not items.empty():
        numbers.append(items.get_nowait()[0])
    return numbers


def join_before_get():
    signal.signal(signal.SIGTERM, lambda *_: None)  # Reading ahead takes nothing from a handler.
    items = context.Queue()
    for worker in [started(fill, items, first) for first in (0, 100)]:
        worker.join()
    numbers = drained(items)
    print(
        [
            [each for each in numbers if each // 100 == part] == [*range(100 * part, 100 * part + 20)]
            for part in (0, 1)
        ]
    )


class Pause:
    def __reduce__(self):
        time.sleep(0.3)
        return int, ()


def fill_with_pauses(items):
    for number in range(30):
        items.put((number, bytes(50_000), Pause() if number in (6, 12, 18) else 0))


def join_while_a_producer_pauses():
    items = context.Queue()
    for worker in started(fill, items, 100), started(fill_with_pauses, items):
        worker.join()
    print([each for each in drained(items) if each < 100] == [*range(30)])


def fill_and_add_later(items, link):
    fill(items, 0)
    link.send("filled")
    link.recv()
    items.put((20, b""))


def join_a_producer_that_has_outlived_another():
    items, (near, far) = context.Queue(), context.Pipe()
    late = started(fill_and_add_later, items, far)
    near.recv()
    started(fill, items, 100).join()
    near.send("go on")
    late.join()
    print(sorted(drained(items)) == [*range(21), *range(100, 120)])


def consume(items):
    print([items.get()[0] for _ in range(20)] == [*range(20)], flush=True)


def fill_and_wake(items, link):
    fill(items, 0)
    items.close()
    items.join_thread()
    link.send("go on")
    link.recv()


def consume_when_woken(items, link):
    link.recv()
    consume(items)
    link.send("done")


def join_leaves_another_queue_to_its_consumer():
    items, others, (near, far) = context.Queue(), context.Queue(), context.Pipe()
    started(fill, items, 0).join()
    consumer = started(consume_when_woken, items, far)
    started(fill_and_wake, others, near).join()
    consumer.join()


def join_before_a_consumer_starts():
    items = context.Queue()
    started(fill, items, 0).join()
    started(consume, items).join()


def join_and_close_before_a_start():
    items = context.Queue()
    started(fill, items, 0).join()
    items.put(None)
    items.close()
    items.join_thread()
    started(print, "started").join()


def consume_up_to_none(items):
    print(len(list(iter(items.get, None))), flush=True)


def join_before_a_last_item_is_put():
    items = context.Queue()
    started(fill, items, 0).join()
    items.put(None)
    items._reader._winsafe_backlog._stock_poll(None)  # Until it is in the pipe.
    started(consume_up_to_none, items).join()


def record(results, started):
    started.set()
    time.sleep(2)
    results.append("kept")
    print(list(results), flush=True)


def manager_at_exit():
    manager, running = context.Manager(), context.Event()
    started(record, manager.list(), running)
    running.wait()


# Pools


def fail_at_three(number):
    return be_killed() if number == 3 else number


def pool_task():
    with context.Pool(2) as pool:
        outcome(pool.map, fail_at_three, range(8))
        results = pool.imap(fail_at_three, [1, 3, 5])
        for _ in range(3):
            outcome(next, results)
        pool.apply(abs, (0,))
        for worker in list(pool._pool):  # One of them holds the lock of the queue of tasks.
            worker.kill()
            worker.join()
        print(pool.map(abs, [-1, -2], chunksize=1))


def die_after_answering(task):
    if task == 1:
        send = Wire._send_bytes
        Wire._send_bytes = lambda *args: (send(*args), be_killed())
    return task, os.getpid()


def pool_after_an_answer():
    with context.Pool(1) as pool:
        tasks, pids = zip(*pool.imap_unordered(die_after_answering, range(4)), strict=True)
    print(list(tasks), f"from {len(set(pids))} workers", sep="\n")


class Unloadable:
    def __reduce__(self):
        return explode, ()


def pool_messages():
    with context.Pool(1) as pool:
        outcome(pool.apply, id, (Unloadable(),))
        try:
            pool.apply(Unloadable)
        except LookupError as error:
            print(error)
        pool.close()
        pool.join()


def pool_cannot_start():
    winsafe_mp.install(stall_report=3)
    with context.Pool(2, explode) as pool:
        outcome(pool.map, abs, range(4))
        outcome(pool.apply, abs, (1,))


def die_while_sending():
    threading.Timer(0.5, be_killed).start()
    return bytes(1 << 24)


def pool_half_a_result():
    with context.Pool(2) as pool:
        pool.map(time.sleep, [0.2] * 8, chunksize=1)
        # The callback keeps the result thread from reading, until the next task's worker has been killed.
        busy, workers = threading.Event(), [each.sentinel for each in pool._pool]
        pool.apply_async(abs, (0,), callback=lambda _: (busy.set(), multiprocessing.connection.wait(workers)))
        busy.wait()
        outcome(pool.apply, die_while_sending)


def executor():
    with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
        pool.submit(os._exit, 5).result()


# Stalls, which are only reported. Each of these ends once the file "reported" exists.


def wait_for_simulator(link):
    while not os.path.exists("reported"):
        time.sleep(0.05)
    link.send(None)


def stall_in_recv():
    near, far = context.Pipe()
    started(wait_for_simulator, far)
    near.recv()


def put_at_last(items):
    wait_for_simulator(type("Link", (), {"send": items.put})())


def stall_on_a_manager():
    with context.Manager() as manager:
        items = manager.Queue()
        worker = started(put_at_last, items)
        items.get()
        worker.join()


def take_twice():
    lock = threading.Lock()
    lock.acquire()
    link = type("Link", (), {"send": lambda self, _: lock.release()})()
    threading.Thread(target=wait_for_simulator, args=(link,), daemon=True).start()
    lock.acquire()  # No timeout, and no sleep: these words must not hide the stall.


def stall_in_join():
    started(take_twice).join()


def work(seconds):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        time.sleep(0.001)


def no_stall():
    tasks, items = context.Queue(), context.Queue()
    started(relay, tasks, items, daemon=True)
    started(time.sleep, 5).join()
    with context.Pool(2) as pool:
        pool.map(work, [5])


def idle_workers():
    import psutil

    def wake_ups():
        threads = [psutil.Process(thread.id) for each in workers for thread in each.threads()]
        return sum(each.num_ctx_switches().voluntary for each in threads)

    items, (near, far) = context.Queue(), context.Pipe()
    ready = context.Barrier(4)
    processes = [started(wait_in, ready, each, daemon=True) for each in (items.get, items.get, far.recv)]
    ready.wait()
    workers = [psutil.Process(each.pid) for each in processes]
    time.sleep(4)
    before = wake_ups()
    time.sleep(4)
    print(wake_ups() - before, near.closed)
    winsafe_mp.shutdown(processes, timeout=0)


def wait_in(ready, call):
    ready.wait()
    call()


if __name__ == "__main__":
    context = multiprocessing.get_context(sys.argv[1])
    globals()[sys.argv[2]]()
