"""Start workers that import a slow library: warm.py SCENE [ARGUMENT]."""

import contextlib
import multiprocessing as mp
import os
import sys
import time

os.environ.setdefault("MARKS", os.path.abspath("marks"))
os.makedirs(os.environ["MARKS"], exist_ok=True)
sys.path.append(os.path.join(os.path.dirname(os.environ["MARKS"]), "site-packages"))
import library  # noqa: E402

context, known = mp.get_context("spawn"), {os.getpid()}


def work(link, code=0):
    link.send((os.getpid(), library.SETTING, mp.current_process().name, sys.argv[1:]))
    sys.exit(code)


def start(code=0):
    near, far = context.Pipe()
    worker = context.Process(target=work, args=(far, code), name="actor")
    worker.start()
    pid, *rest = near.recv()
    worker.join()
    assert pid == worker.pid
    known.add(pid)
    return pid, *rest, worker.exitcode


def spares(count=1):
    while len(found := set(map(int, os.listdir(os.environ["MARKS"]))) - known) < count:
        time.sleep(0.05)
    known.update(found)
    return found


def show():
    reader = sys.modules["reader"]  # The test adds that import, in several ways.
    reader.write(f"{reader.SEEN}\n")


def differ(change, spare):
    match change:
        case "variable":
            os.environ["SETTING"] = "new"
        case "folder":
            os.chdir("marks")
        case "path":
            sys.path.append("more")
        case "death":
            import psutil

            os.kill(spare, 9)
            with contextlib.suppress(psutil.NoSuchProcess):  # One thread is a zombie before the rest.
                while psutil.Process(spare).status() != "zombie" or psutil.Process(spare).num_threads() > 1:
                    time.sleep(0.05)


def pids_of_a_pool():
    with context.Pool(2) as pool:
        assert pool.map(abs, [-1, -2]) == [1, 2]
        found = {each.pid for each in mp.active_children()}
        pool.close(), pool.join()
    known.update(found)
    return found


if __name__ == "__main__":
    match sys.argv[1]:
        case "reuse":
            cold = start(3)
            for _ in range(2):
                waiting, second = spares(), start(3)
                assert {second[0]} == waiting and second[1:] == cold[1:] == (None, "actor", ["reuse"], 3)
            print(*spares())
        case "differ":
            start()
            (spare,) = spares()
            differ(sys.argv[2], spare)
            pid, setting, *_ = start()
            assert pid != spare and setting == os.environ.get("SETTING")
        case "leave":
            import psutil

            os.mkdir("first"), os.chdir("first"), start()
            (spare,) = spares()
            os.chdir(".."), os.rmdir("first")
            assert not psutil.pid_exists(spare)
        case "show":
            for _ in range(2):
                worker = context.Process(target=show)
                worker.start(), worker.join(), known.add(worker.pid), spares()
        case "pool":
            pids_of_a_pool()
            assert spares(2) == pids_of_a_pool()
        case "failure":
            start(), spares()
            near, far = context.Pipe()
            context.Process(target=work, args=(None, far)).start()
            near.recv()
        case "killed":
            start()
            print(*spares(), flush=True)
            os.kill(os.getpid(), 9)
        case "slow":
            os.environ["IMPORT_SECONDS"] = "8"
            for _ in range(int(sys.argv[2])):
                start()
        case scene:
            raise NotImplementedError(scene)
