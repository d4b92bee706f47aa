"""Use Unix calls as trainers do, and print what happened: unix_calls.py SCENE. Linux is the oracle."""

import fcntl
import importlib
import multiprocessing as mp
import os
import pathlib
import pickle
import pwd
import resource
import select
import signal
import subprocess
import sys
import time
from time import sleep

import psutil
from process_ends import has_ended, let_it_begin_its_wait

TREE = """
import subprocess, sys, time
print(subprocess.Popen([sys.executable, "-c", "import time; time.sleep(100)"]).pid, flush=True)
time.sleep(100)
"""


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except (OSError, ValueError, KeyError) as error:
        return type(error).__name__


def in_worker(function, *arguments):
    worker = mp.Process(target=function, args=arguments)
    worker.start()
    worker.join()


def limits():
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (1000, hard))
    in_worker(lambda: print(resource.getrlimit(resource.RLIMIT_NOFILE)[0]))
    print(outcome(resource.setrlimit, resource.RLIMIT_NOFILE, (2000, 1000)))
    before = resource.getrusage(resource.RUSAGE_SELF)
    data = os.urandom(1) * 200_000_000
    while resource.getrusage(resource.RUSAGE_SELF).ru_utime < before.ru_utime + 0.1:
        sum(range(10**5))
    print(len(data) / 1024 < resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 2_000_000)


def try_lock(lock, kind):
    with open("scores.txt", "r+") as file:
        print(outcome(lock, file, kind | fcntl.LOCK_NB), file.read())


def locks():
    pathlib.Path("scores.txt").write_text("readable")
    for lock in (fcntl.flock, fcntl.lockf):
        with open("scores.txt", "a+") as file:
            for mine, theirs in (("EX", "SH"), ("SH", "SH"), ("SH", "EX"), ("UN", "EX"), ("EX", "EX")):
                lock(file.fileno(), getattr(fcntl, f"LOCK_{mine}"))
                in_worker(try_lock, lock, getattr(fcntl, f"LOCK_{theirs}"))
        try_lock(lock, fcntl.LOCK_EX)


def user_and_scheduling():
    user = pwd.getpwuid(os.getuid())
    print(pwd.getpwnam(user.pw_name).pw_uid == os.geteuid(), outcome(pwd.getpwnam, "no such user"))
    print(os.uname().nodename == os.uname()[1] != "", os.path.isdir(user.pw_dir))
    first = os.nice(0)
    print(os.nice(3) - first)
    in_worker(lambda: print(os.nice(0) - first))
    psutil.Process().nice(19)
    print(psutil.Process().nice())
    core = max(os.sched_getaffinity(0))
    os.sched_setaffinity(0, [core])
    print(os.sched_getaffinity(os.getpid()) == {core}, outcome(os.sched_setaffinity, 0, []))


def late(number, frame):
    raise TimeoutError(number)


def timed(function):
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    print(outcome(function))


def endless():
    while True:
        pass


def alarms():
    print(signal.signal(signal.SIGALRM, late) == signal.SIG_DFL, signal.getsignal(signal.SIGALRM) is late)
    print(signal.alarm(50), signal.alarm(0) in range(40, 51), signal.getitimer(signal.ITIMER_REAL))
    for function in (endless, lambda: time.sleep(1000), lambda: sleep(1000)):
        timed(function)
    in_worker(timed, endless)
    ticks = []
    signal.signal(signal.SIGALRM, lambda number, frame: ticks.append(number))
    signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
    while len(ticks) < 3:
        time.sleep(0.1)
    print(ticks[:3], signal.setitimer(signal.ITIMER_REAL, 0)[1])


def wait_for_signal(link):
    signal.signal(signal.SIGUSR1, lambda number, frame: link.send(number))
    link.send("ready")
    time.sleep(1000)


def signals():
    for number in (signal.SIGUSR2, signal.SIGHUP):
        signal.signal(number, lambda number, frame: print("got", number, signal.Signals(12).name))
        os.kill(os.getpid(), number)
        time.sleep(0.1)
    near, far = mp.Pipe()
    worker = mp.Process(target=wait_for_signal, args=(far,))
    worker.start()
    near.recv()
    let_it_begin_its_wait(worker.pid)
    os.kill(worker.pid, signal.SIGUSR1)
    print(near.recv(), os.kill(worker.pid, 0), outcome(signal.signal, signal.SIGKILL, print))
    os.kill(worker.pid, signal.SIGKILL)
    worker.join()
    print(abs(worker.exitcode), outcome(os.kill, worker.pid, 0))


def lead_group(link):
    os.setsid()
    link.send(subprocess.Popen([sys.executable, "-c", "import time; time.sleep(100)"]).pid)


def groups():
    for options in ({"preexec_fn": os.setsid}, {"start_new_session": True}):
        with subprocess.Popen([sys.executable, "-c", TREE], stdout=subprocess.PIPE, **options) as simulator:
            grandchild = int(simulator.stdout.readline())
            print(os.getpgid(grandchild) == os.getpgid(simulator.pid) == simulator.pid != os.getpgid(0))
            os.killpg(simulator.pid, signal.SIGKILL)
            print(abs(simulator.wait()), has_ended(grandchild))
    near, far = mp.Pipe()
    leader = mp.Process(target=lead_group, args=(far,))
    leader.start()
    child = near.recv()
    has_ended(leader.pid)
    os.killpg(leader.pid, signal.SIGTERM)
    print(has_ended(child))


def save_at_signal(link):
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(print("worker saved")))
    link.send("ready")
    time.sleep(1000)


def handlers_in_a_group():
    os.setpgrp()
    signal.signal(signal.SIGUSR1, lambda number, frame: None)
    near, far = mp.Pipe()
    worker = mp.Process(target=save_at_signal, args=(far,))
    worker.start()
    os.kill(worker.pid, signal.SIGUSR1)  # It is still starting, and has our handler all the same.
    near.recv()
    let_it_begin_its_wait(worker.pid)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.killpg(0, signal.SIGTERM)
    worker.join()
    print("parent saved", worker.exitcode)


def pipes_paths_and_text():
    (quiet, _), (near, far) = pipes = mp.Pipe(), mp.Pipe()
    print(select.select([quiet, near], [], [], 0))
    in_worker(far.send, "episode")
    print([each.recv() for each in select.select([each for each, _ in pipes], [], [])[0]])
    print(pickle.loads(b"cpathlib\nPosixPath\n(Vruns\nVbest.zip\ntR.").parts)
    print(subprocess.check_output([sys.executable, "-c", "print('\\u2713')"], text=True) == "\u2713\n")
    pathlib.Path("a.txt").write_text("\u2713")
    with open("a.txt", "a") as file:
        file.write("\u03bc")
    in_worker(lambda: print(pathlib.Path("a.txt").read_text(), pathlib.Path("a.txt").read_bytes()))


def what_libraries_see():
    probe = "import importlib.util, os, signal\n"
    probe += (
        "SEES = hasattr(os, 'getuid'), hasattr(signal, 'SIGALRM'), bool(importlib.util.find_spec('fcntl'))"
    )
    os.mkdir("site-packages")
    pathlib.Path("site-packages/probe.py").write_text(probe)
    sys.path.append(os.path.abspath("site-packages"))
    print({*importlib.import_module("probe").SEES, hasattr(os, "fork")} == {os.name != "nt"})


if __name__ == "__main__":
    globals()[sys.argv[1]]()
