"""Programs that work without the library, and look stuck for a while: healthy.py METHOD SCENE."""

import logging
import logging.handlers
import multiprocessing
import os
import queue
import signal
import socket
import struct
import sys
import threading
import time
import types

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
    later(lambda: started(put_late, items))
    first.join()
    print(items.get())


def a_supervisor_hands_the_pipe_on():
    near, far = context.Pipe()
    started(die, far)
    later(started, send, far, "from the replacement")
    print(near.recv())


def a_thread_logs_to_the_queue():
    items = context.Queue()
    logging.getLogger().addHandler(logging.handlers.QueueHandler(items))
    started(die, items)
    later(lambda: logging.error("logged"))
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
    started(die, items)
    started(put_late, items)
    print(items.get())


def relay(source, items):
    items.put(source.get())


def a_blocked_survivor_is_woken_by_a_slow_one():
    source, items = context.Queue(), context.Queue()
    started(die, items)
    started(relay, source, items)
    started(put_late, source)
    print(items.get())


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


def wait_for_the_managers_end(items, ready):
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
    started(die, items)
    signal.signal(signal.SIGALRM, lambda *_: items.put("from the handler"))
    signal.alarm(LONG)
    print(items.get())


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
