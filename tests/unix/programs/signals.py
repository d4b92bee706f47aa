"""Stop workers and programs, and print what happened: signals.py SCENE. Linux is the oracle."""

import atexit
import contextlib
import itertools
import multiprocessing as mp
import os
import pathlib
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor

import psutil
from process_ends import has_ended, let_it_begin_its_wait

FLAG = "import os, winsafe_mp; os.name == 'nt' and winsafe_mp.install(like_linux=True)\n"
CHILD = """
import signal, sys, time
def save(number, frame):
    print("saved", end=" ", flush=True)
    sys.exit(3)
signal.signal(signal.SIGUSR1, save), signal.signal(signal.SIGTERM, save)
print(os.getpid(), os.getppid(), flush=True)
time.sleep(1000)
"""
LEADER = """
import signal, subprocess, sys
SLEEPS = [sys.executable, "sleeps.py"]
subprocess.Popen(SLEEPS)
subprocess.run([sys.executable, "-c", f"import subprocess; subprocess.Popen({SLEEPS})"])
os.spawnv(os.P_NOWAIT, sys.executable, ["python" if os.name == "nt" else sys.executable, "sleeps.py"])
sys.stdin.read()
os.killpg(0, signal.SIGKILL)
"""


def started(function, *arguments, context=mp):
    """Start a worker, and return once it has sent a message."""
    near, far = context.Pipe()
    worker = context.Process(target=function, args=(far, *arguments))
    worker.start()
    near.recv()
    let_it_begin_its_wait(worker.pid)
    return worker, near


def exit_code(worker):
    worker.join()
    return worker.exitcode


def spin(link):
    while True:
        pass


def act(link, wait):
    signal.signal(signal.SIGTERM, lambda number, frame: (link.send("saved"), sys.exit(3)))
    try:
        link.send("ready")
        wait(link)
    finally:
        link.send("finally")


def terminate():
    items, event, outcomes = mp.Queue(), mp.Event(), []
    waits = [spin, lambda link: link.recv(), lambda _: items.get(timeout=1000), lambda _: event.wait(1000)]
    ways = [
        *[mp.Process.terminate] * 2,
        lambda worker: os.kill(worker.pid, signal.SIGTERM),
        lambda worker: psutil.Process(worker.pid).terminate(),
    ]
    for wait, stop in zip(waits, ways, strict=True):
        worker, link = started(act, wait)
        stop(worker)
        outcomes.append(([link.recv(), link.recv()], exit_code(worker)))
    print(outcomes[:1] if outcomes.count(outcomes[0]) == len(waits) else outcomes)


def say_ready_once_blocked(link):
    while sys._current_frames()[threading.main_thread().ident].f_code.co_name != "accept":
        time.sleep(0.01)
    link.send("ready")


def serve(link, exits):
    server = socket.create_server(("127.0.0.1", 0))

    def stop(number, frame):
        sys.exit(print("saved") or 3) if exits else socket.create_connection(server.getsockname()).close()

    signal.signal(signal.SIGTERM, stop)
    if exits:
        atexit.register(print, "exit hook")
    threading.Thread(target=say_ready_once_blocked, args=(link,), daemon=True).start()
    server.accept()


def terminate_in_a_call_that_is_deaf():
    for exits, context in ((False, mp), (True, mp.get_context("spawn"))):  # A fork runs no exit hook.
        worker, _ = started(serve, exits, context=context)
        worker.terminate()
        print(exit_code(worker))


def keep_the_gil(link, handlers):
    for handler in handlers:
        signal.signal(signal.SIGTERM, handler)
    link.send("ready")
    sum(range(10**15))


def terminate_with_no_handler():
    ended = []
    for handlers, stop in (((), "terminate"), ((print, signal.SIG_DFL), "terminate"), ((print,), "kill")):
        worker, _ = started(keep_the_gil, handlers)
        getattr(worker, stop)()
        ended.append(exit_code(worker) in (-9, -15))
    print(ended)


def sleep(link):
    link.send("ready")
    time.sleep(1000)


def stopped(worker):
    worker.terminate()
    return exit_code(worker)


def inherited_handler():
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(3))
    contexts = itertools.chain(map(mp.get_context, (None, "spawn", "fork")), [mp])
    print([stopped(started(sleep, context=each)[0]) for each in contexts])
    mp.set_start_method("spawn", force=True)
    print(stopped(started(sleep)[0]))


def forever(call):
    while True:
        call()


def chatter(link):
    forever(lambda: (link.send("step"), time.sleep(0.01)))


def signals_among_messages():
    """A handler's error is not lost because a message comes at the same time."""
    signal.signal(signal.SIGALRM, late)
    with mp.Manager() as manager:
        items = manager.Queue()
        for wait in (items.get, items.qsize):
            worker, link = started(act, lambda _, wait=wait: forever(wait))
            print(stopped(worker), link.recv(), link.recv())
        print(guarded(lambda: forever(items.qsize)))
    worker, link = started(chatter)
    print({guarded(lambda: forever(link.recv)) for _ in range(10)})
    worker.kill()


def give_late(link, give):
    """Give the parent what it waits for just after its alarm, and so in the same slice of its wait."""
    link.send("ready")
    while link.recv():
        time.sleep(0.01)
        os.kill(mp.parent_process().pid, signal.SIGALRM)
        time.sleep(0.05)
        give()


def nothing_is_lost_to_a_handler():
    """If one were lost, the second `take` would wait for ever."""
    signal.signal(signal.SIGALRM, late)
    (near, far), lock, items = mp.Pipe(), mp.Semaphore(0), mp.Queue()
    ways = (
        (lambda: far.send("step"), near.recv),
        (lambda: far.send_bytes(b""), near.recv_bytes),
        (lambda: items.put("item"), items.get),
        (lambda: lock.release(), lock.acquire),
    )
    for give, take in ways:
        worker, link = started(give_late, give)
        results = []
        with contextlib.suppress(TimeoutError):
            link.send(True)
            results.append(take())
            time.sleep(1000)
        print(results or [take()])
        link.send(False), worker.join()


def in_a_task():
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    return stopped(started(until_ctrl_c)[0])


def until_ctrl_c(link):
    try:
        sleep(link)
    except KeyboardInterrupt:
        sys.exit(3)


def workers_of_a_task():
    with ProcessPoolExecutor(1) as executor:
        print(executor.submit(in_a_task).result())


def other_senders():
    def by_timer(pid):
        threading.Timer(0, os.kill, (pid, signal.SIGTERM)).start()

    def by_stack(pid):
        with contextlib.ExitStack() as stack:
            stack.callback(os.kill, pid, signal.SIGTERM)

    for stop in (by_timer, by_stack):
        worker, _link = started(act, spin)
        stop(worker.pid)
        mp.connection.wait([worker.sentinel])
        if os.name == "nt":  # It has ended, but nobody has joined it.
            os.kill(worker.pid, signal.SIGTERM)
        print(exit_code(worker))


def play():
    import gymnasium

    return gymnasium.make("CartPole-v1")


def envs_outlive_a_handled_signal():
    import gymnasium

    from winsafe_mp.gymnasium import AsyncVectorEnv

    os.setpgrp()
    got = threading.Semaphore(0)
    signal.signal(signal.SIGTERM, lambda number, frame: got.release())
    for kind in (gymnasium.vector.AsyncVectorEnv, AsyncVectorEnv):
        envs = kind([play])
        envs.reset(seed=0)
        os.killpg(0, signal.SIGTERM)
        while not got.acquire(timeout=0.1):
            pass
        print(envs.step([0])[1])
        envs.close()


def python_children():
    pathlib.Path("child.py").write_text(FLAG + CHILD)
    ways = (
        lambda child: os.kill(child.pid, signal.SIGUSR1),
        lambda child: child.send_signal(signal.SIGTERM),
        lambda child: os.killpg(os.getpgid(child.pid), signal.SIGTERM),
    )
    for stop in ways:
        options = {"stdout": subprocess.PIPE, "text": True, "start_new_session": True}
        child = subprocess.Popen([sys.executable, "child.py"], **options)
        pid, parent = map(int, child.stdout.readline().split())
        print(pid == child.pid, parent == os.getpid())
        let_it_begin_its_wait(pid)
        stop(child)
        print(f"{child.stdout.read()}{child.wait()}")
    shell = subprocess.Popen(f'"{sys.executable}" child.py', shell=True, **options)
    let_it_begin_its_wait(int(shell.stdout.readline().split()[0]))
    os.killpg(shell.pid, signal.SIGTERM)
    print(shell.communicate()[0].strip())


def whole_group():
    """The leader has a child, an orphan, and a child that C has started."""
    pathlib.Path("sleeps.py").write_text("import os, time; open(f'{os.getpid()}.pid', 'w'); time.sleep(1000)")
    own_group = {} if os.name == "nt" else {"start_new_session": True}  # On Windows the flag makes one.
    leader = subprocess.Popen([sys.executable, "-c", FLAG + LEADER], stdin=subprocess.PIPE, **own_group)
    while len(members := list(pathlib.Path().glob("*.pid"))) < 3:
        time.sleep(0.05)
    leader.stdin.close()
    print(abs(leader.wait()), [has_ended(int(each.stem)) for each in members])


def late(number, frame):
    raise TimeoutError


def guarded(work):
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    try:
        work()
    except TimeoutError:
        return "in time"
    finally:
        signal.alarm(0)


def alarms_end_with_their_code():
    signal.signal(signal.SIGALRM, late)
    works = (
        lambda: sum(range(30_000_000)),  # This keeps the GIL.
        lambda: re.match("(a+)+b", "a" * 100),  # So does this, but it looks for signals.
        lambda: threading.Event().wait(0.5),
    )
    print(list(map(guarded, works)))
    if os.name == "nt":  # Python looks for no signal after this step, and on Linux it comes too late.
        guarded(lambda: -1 in map(abs, range(10_000_000)))


if __name__ == "__main__":
    globals()[sys.argv[1]]()
