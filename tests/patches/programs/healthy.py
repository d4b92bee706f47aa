"""Programs that work without the library, and look stuck for a while: healthy.py METHOD SCENE."""

import contextlib
import copy
import logging
import logging.handlers
import multiprocessing
import multiprocessing.connection
import os
import pickle
import queue
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor

LONG = 5  # Longer than it takes to prove a wait hopeless, so a wrong proof would show.
shared = types.SimpleNamespace()


def started(target, *args, **options):
    process = context.Process(target=target, args=args, **options)
    process.start()
    return process


def later(action, *args):
    timer = threading.Timer(LONG, action, args)
    timer.daemon = True
    timer.start()


def long_after(worker, action, *args):
    """Count from the worker's end, since a busy machine can take longer than LONG to start it."""

    def count():
        multiprocessing.connection.wait([worker.sentinel])
        later(action, *args)

    threading.Thread(target=count, daemon=True).start()


def die(*held):
    os._exit(3)


def send(link, value):
    link.send(value)


def receive(link):
    print(link.recv(), flush=True)


def put_late(items):
    time.sleep(LONG)
    items.put("late")


def a_supervisor_replaces_a_producer():
    items = context.Queue()
    first = started(die, items)
    long_after(first, lambda: started(put_late, items))
    first.join()
    print(items.get())


class SlowToArrive:
    def __reduce__(self):
        return time.sleep, (LONG,)


def put_after(_, items):
    items.put("late")


def a_replacement_is_slow_to_start():
    items = context.Queue()
    started(die, items).join()
    started(put_after, SlowToArrive(), items)
    print(items.get())


def a_supervisor_hands_the_pipe_on():
    near, far = context.Pipe()
    long_after(started(die, far), started, send, far, "from the replacement")
    print(near.recv())


def slow_unless_first(number):
    time.sleep(1) if number else die()
    return number


def a_timeout_lets_the_pools_other_tasks_finish():
    with context.Pool(1) as pool, contextlib.suppress(multiprocessing.TimeoutError):
        results = pool.imap_unordered(slow_unless_first, range(3))
        print(results.next(120), results.next(120))
        results.next(0.1)


def a_sweep_polls_until_its_deadline():
    with context.Pool(1) as pool:
        lost, kept = (pool.apply_async(slow_unless_first, (number,)) for number in range(2))
        kept.wait()
        lost.wait(0.2)
        print(lost.ready(), kept.get())


def posix_a_handler_waits_for_a_signal_from_outside():
    items = context.Queue()
    signal.signal(signal.SIGUSR1, lambda *_: items.put("from the handler"))
    started(die, items).join()
    with subprocess.Popen(["sh", "-c", f"sleep {LONG}; kill -USR1 {os.getpid()}"]):
        print(items.get())


def end_early(link):
    sys.exit(3)


def the_end_of_a_pipe_is_no_os_error():
    near, far = context.Pipe(duplex=False)
    started(end_early, far)
    far.close()
    try:
        near.recv()
    except OSError:
        print("a fault of I/O")
    except EOFError as error:
        print("the end", type(pickle.loads(pickle.dumps(error))) is type(error))


def a_program_chooses_its_temp_folder_late():
    started(int).join()
    os.environ["TMPDIR"] = os.getcwd()
    print(tempfile.gettempdir() == os.getcwd())


def posix_an_alarm_ends_a_wait_for_a_pool():
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    with context.Pool(1) as pool:
        signal.alarm(LONG)
        try:
            pool.apply(die)
        except KeyboardInterrupt:
            print("recovered")


def a_thread_logs_to_the_queue():
    items = context.Queue()
    logging.getLogger().addHandler(logging.handlers.QueueHandler(items))
    long_after(started(die, items), logging.error, "logged")
    print(items.get().getMessage())


def a_thread_frees_a_dead_workers_lock():
    lock = context.Lock()
    started(die_holding, lock).join()
    later(lock.release)
    print(lock.acquire())


def die_holding(lock):
    lock.acquire()
    die()


def a_survivor_is_slow():
    items = context.Queue()
    first = started(die, items)
    started(put_late, items)
    print(items.get())
    first.join()  # A worker that is still starting needs the queue's locks, which go with `items`.


def relay(source, items):
    items.put(source.get())


def a_blocked_survivor_is_woken_by_a_slow_one():
    source, items = context.Queue(), context.Queue()
    first = started(die, items)
    started(relay, source, items)
    started(put_late, source)
    print(items.get())
    first.join()


def fail_with_a_thread(link):
    threading.Timer(LONG, link.send, ["after the failure"]).start()
    sys.exit(3)


def a_failed_workers_thread_answers():
    near, far = context.Pipe()
    started(fail_with_a_thread, far)
    print(near.recv())


def the_parent_uses_an_end_again():
    near, far = context.Pipe()
    near.send("first")
    started(receive, far).join()
    later(near.send, "second")
    print(far.recv())


def compute_in_a_thread(link):
    later(link.send, "computed")
    link.recv()


def receive_and_stop(link):
    receive(link)
    link.send("stop")


def workers_talk_while_the_parent_exits():
    near, far = context.Pipe()
    started(compute_in_a_thread, near)
    started(receive_and_stop, far)


def park(event, ready):
    ready.set()
    later(lambda: (print("done in a thread", flush=True), os._exit(0)))
    event.wait()


def a_parked_worker_works_in_a_thread():
    event, ready = context.Event(), context.Event()
    started(park, event, ready)
    ready.wait()


def a_listener_outlives_every_worker():
    items = context.Queue()
    threading.Thread(target=items.get, daemon=True).start()
    started(die, items).join()
    del items
    time.sleep(LONG)
    print("quiet")


def fill(items):
    for number in range(20):
        items.put((number, bytes(50_000)))


def read_late(items):
    time.sleep(LONG)
    print(sum(items.get()[0] for _ in range(20)), flush=True)


def a_slow_consumer_gets_every_item():
    items = context.Queue()
    consumer = started(read_late, items)
    started(fill, items).join()
    consumer.join()
    try:
        items.get(timeout=0.1)
    except queue.Empty:
        print("empty")


def fail_twice(folder):
    for name in ("first", "second"):
        try:
            os.mkdir(os.path.join(folder, name))
        except FileExistsError:
            continue
        os._exit(3)


def a_pool_respawns():
    folder = f"marks-{os.getpid()}"
    os.mkdir(folder)
    with context.Pool(1, fail_twice, (folder,), maxtasksperchild=1) as pool:
        print(pool.map(abs, [-1, -2], chunksize=1))


def die_once(mark):
    if not os.path.exists(mark):
        os.mkdir(mark)
        die()
    return "done"


def a_pools_lost_tasks_are_sent_again_after_a_timeout():
    def after_wait(mark):
        (result := pool.apply_async(die_once, (mark,))).wait(3 * LONG)
        return result.get() if result.ready() else None

    def after_get(mark):
        return pool.map_async(die_once, [mark], chunksize=1).get(3 * LONG)

    def after_next(mark):
        return pool.imap(die_once, [mark]).next(3 * LONG)

    def until_done(attempt):
        while True:
            with contextlib.suppress(multiprocessing.TimeoutError):
                if result := attempt(f"{attempt.__name__}-{os.getpid()}"):
                    return result

    with context.Pool(1) as pool, ThreadPoolExecutor() as threads:
        print(*threads.map(until_done, (after_wait, after_get, after_next)))


def connect(up_at):
    if time.time() < up_at:
        die()


def a_pool_waits_for_its_simulator():
    with context.Pool(1, connect, (time.time() + 2 * LONG,)) as pool:
        print(pool.map(abs, [-1], chunksize=1))  # To choose one, the stock pool divides by its workers.


def a_watchdog_that_holds_nothing_ends_the_program():
    items, far = context.Pipe()
    long_after(started(die, far), lambda: (print("saved", flush=True), os._exit(0)))
    items.recv()


def a_pools_callback_answers():
    with context.Pool(1) as pool:
        items = context.Queue()
        first = started(die, items)
        pool.apply_async(time.sleep, (LONG,), callback=items.put)
        print(items.get())
        first.join()


def wait_for_the_managers_end(items, ready):
    items = copy.copy(items)  # Only the copy counts as a user, and so keeps the queue when the parent exits.
    try:
        items.empty()
        ready.send("ready")
        items.get()
    except (EOFError, OSError):
        print("the manager has gone", flush=True)


def a_worker_ends_with_its_manager():
    shared.manager, (near, far) = context.Manager(), context.Pipe()
    shared.items = shared.manager.Queue()
    started(wait_for_the_managers_end, shared.items, far)
    near.recv()


# These need a real fork, or POSIX descriptors.


def answer_from_a_fork(link, code):
    if os.fork() == 0:
        time.sleep(LONG)
        link.send("from the fork")
        os._exit(0)
    os._exit(code)


def posix_a_workers_fork_answers():
    for code in (0, 3):
        near, far = context.Pipe()
        started(answer_from_a_fork, far, code)
        vars(shared)[f"ends{code}"] = near, far
    print(shared.ends3[0].recv(), shared.ends0[0].recv())


def posix_a_signal_handler_answers():
    items = context.Queue()
    first = started(die, items)
    signal.signal(signal.SIGALRM, lambda *_: items.put("from the handler"))
    signal.alarm(LONG)
    print(items.get())
    first.join()


def posix_a_pipe_keeps_its_options():
    near, far = context.Pipe()
    worker = started(receive_and_stop, far)
    near.send(len(bytes(1 << 20)))
    near.recv()
    worker.join()
    for end in (near, far):
        with socket.socket(fileno=os.dup(end.fileno())) as view:
            options = (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO)
            limits = [view.getsockopt(socket.SOL_SOCKET, each, struct.calcsize("ll")) for each in options]
            print(limits, os.get_blocking(end.fileno()))


def use_files_and_signals(folder):
    print(signal.set_wakeup_fd(-1), signal.getsignal(signal.SIGUSR2), flush=True)
    os.closerange(3, 4096)
    files = [open(f"{folder}/{number}", "wb", buffering=0) for number in range(40)]  # noqa: SIM115
    time.sleep(1)
    sys.exit(len(files))


def posix_a_worker_closes_its_descriptors():
    folder = f"files-{os.getpid()}"
    os.mkdir(folder)
    worker = started(use_files_and_signals, folder)
    worker.join()
    print(sum(os.path.getsize(f"{folder}/{name}") for name in os.listdir(folder)))


def put_through_a_global():
    put_late(shared.items)


def fork_a_survivor_reaches_the_queue_through_a_global():
    shared.items = context.Queue()
    started(die, shared.items)
    started(put_through_a_global)
    print(shared.items.get())


def fork_a_survivor_logs_to_the_queue():
    items = context.Queue()
    logging.getLogger().addHandler(logging.handlers.QueueHandler(items))
    started(die, items)
    started(lambda: (time.sleep(LONG), logging.error("logged")))
    print(items.get().getMessage())


if __name__ == "__main__":
    context = multiprocessing.get_context(sys.argv[1])
    globals()[sys.argv[2]]()
