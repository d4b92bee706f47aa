"""Unmodified programs on stock processes and pipes, under `winsafe-mp run`."""

import os
import time

import pytest

import winsafe_mp

from ..support import METHODS, SHARED_PROGRAMS, WINDOWS, needs, needs_dill, posix_only, succeeded

TRAINER = SHARED_PROGRAMS / "trainer.py"
PACKAGES = [
    *(("multiprocessing", method) for method in METHODS),
    *(pytest.param("multiprocess", method, marks=needs_dill) for method in METHODS),
]


def test_without_protection_the_real_error_is_missing_from_the_parents(run):
    result = run(TRAINER, "multiprocessing", "spawn", "one fails")
    assert result.stderr.splitlines()[-1].startswith(("EOFError", "ConnectionResetError", "BrokenPipeError"))


@pytest.mark.parametrize(
    ("package", "method"),
    [*PACKAGES, pytest.param("torch.multiprocessing", "spawn", marks=[needs("torch"), pytest.mark.slow])],
)
def test_a_workers_bug_is_the_parents_one_error(run, package, method):
    result = run.protected(TRAINER, package, method, "one fails", "del")
    assert result.returncode == 1
    before, found, after = result.stderr.partition("winsafe_mp.WorkerDied: Worker 'rank-1'")
    assert found, result.stderr
    assert "exit code 1" in after
    assert "in explode" in after
    assert "in explode" not in before
    assert result.stderr.count("Traceback (most") == 2  # The parent's, and the worker's inside it.
    assert result.stderr.endswith("LookupError: no level in 1\n")


@posix_only
def test_a_forked_sibling_that_is_busy_for_a_moment_does_not_split_the_error(run):
    source = """
        import multiprocessing, time
        context = multiprocessing.get_context("fork")
        near, far = context.Pipe()
        context.Process(target=lambda link: link.recv() / 0, args=(far,)).start()
        context.Process(target=time.sleep, args=(1,)).start()
        far.close()
        near.send(1)
        near.recv()
    """
    printed = run.protected(run.write("script.py", source)).stderr
    assert printed.startswith("Traceback") and printed.endswith("ZeroDivisionError: division by zero\n")


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("flags", [[], ["keep-ends"], ["catch"], ["non-daemon"]], ids=str)
def test_one_bug_in_every_worker_is_shown_once(run, method, flags):
    result = run.protected(TRAINER, "multiprocessing", method, "all fail", *flags)
    assert result.returncode == (0 if "catch" in flags else 1)
    assert result.stderr.count("in explode") == 1, result.stderr


def test_a_close_that_waits_for_a_lost_reply_does_not_hang(run):
    result = run.protected(TRAINER, "multiprocessing", "spawn", "one fails", "finally")
    assert result.returncode == 1
    assert result.stderr.count("in explode") == 1, result.stderr


def test_an_error_while_cleaning_up_does_not_hide_the_first(run):
    result = run.script("""
        import os, winsafe_mp
        if __name__ == "__main__":
            near, far = winsafe_mp.Pipe()
            winsafe_mp.Process(target=lambda link: os._exit(3), args=(far,)).start()
            far.close()
            try:
                {}["the first error"]
            finally:
                near.recv()
    """)
    assert result.stderr.count("Traceback") == 2
    assert result.stderr.index("KeyError: 'the first error'") < result.stderr.index("WorkerDied")


def test_a_start_outside_the_guard_that_workers_meet_is_told_once(run):
    result = run.script("""
        import winsafe_mp
        if __name__ == "__main__":
            workers = [winsafe_mp.Process(target=print) for _ in range(4)]
            [each.start() for each in workers]
            [each.join() for each in reversed(workers)]
            print([each.exitcode for each in workers])
        winsafe_mp.Process(target=int).start()
    """)
    assert result.stdout == "[1, 1, 1, 1]\n"
    assert result.stderr.count('if __name__ == "__main__":') == 1, result.stderr


def test_a_worker_that_nobody_listens_to_prints_for_itself(run):
    result = run.script("""
        import multiprocessing, winsafe_mp
        def work(link, fault): raise KeyError(fault)
        if __name__ == "__main__":
            winsafe_mp.install()
            near, far = multiprocessing.Pipe()
            # The faults differ, since the parent may notice both, and shows equal ones only once.
            for args in ((None, "first"), (far, "second")):
                worker = multiprocessing.Process(target=work, args=args)
                worker.start()
                worker.join()
            far.close()
            near.recv()
    """)
    assert result.stderr.count(", in work") == 2, result.stderr
    assert result.stderr.endswith("KeyError: 'second'\nIts traceback is printed above.\n")


@pytest.mark.parametrize("method", METHODS)
def test_names_imported_earlier_and_grandchildren_are_covered(run, method):
    source = """
        import sys
        from multiprocessing import Process, set_start_method
        from multiprocessing.connection import Pipe, wait

        def leaf(link): raise KeyError("deep down")

        def supervise(target):
            near, far = Pipe()
            Process(target=target, args=(far,)).start()
            assert wait([near]) == [near]  # `far` is still open here, so there will be no EOF.
            near.recv()

        def middle(link): supervise(leaf)

        if __name__ == "__main__":
            set_start_method(sys.argv[1])
            import winsafe_mp
            winsafe_mp.install()
            supervise(middle)
    """
    result = run.script(source, method)
    assert result.stderr.count(", in leaf") == 1, result.stderr
    assert "winsafe_mp.WorkerDied: Worker 'Process-1'" in result.stderr
    assert "winsafe_mp.WorkerDied: Worker 'Process-1:1'" in result.stderr


@pytest.mark.parametrize("method", METHODS)
def test_what_worked_before_works_the_same(run, method):
    source = """
        import multiprocessing, os, sys, threading, winsafe_mp

        def die(link): os._exit(3)
        def answer(link): link.send("from the replacement")
        def leave(link): pass
        def echo(link):
            while True: link.send_bytes(link.recv_bytes())
        def linger(link, done): link.close(); done.wait()
        def die_on_queue(queue): os._exit(3)

        def started(target, *args):
            process = context.Process(target=target, args=args)
            process.start()
            return process

        def plain_eof(link):
            try:
                link.recv()
            except EOFError as error:
                assert type(error) is EOFError
                return error.__notes__[0]

        if __name__ == "__main__":
            winsafe_mp.install()
            context = multiprocessing.get_context(sys.argv[1])
            near, far = context.Pipe()
            started(die, far).join()
            assert not near.poll(0.3), "a supervisor polls, finds nothing, and replaces the worker"
            started(answer, far)
            assert near.recv() == "from the replacement"

            near, far = context.Pipe()
            worker = started(leave, far)
            far.close()
            assert f"{worker.name!r} (pid {worker.pid}) ended normally" in plain_eof(near)

            near, far = context.Pipe()
            done = context.Event()
            worker = started(linger, far, done)
            far.close()
            assert "closed its end" in plain_eof(near)
            done.set()

            near, far = context.Pipe()
            worker = started(echo, far)
            far.close()
            worker.terminate()
            assert "terminate()" in plain_eof(near)

            queue = context.Queue()
            started(die_on_queue, queue).join()
            threading.Timer(0.5, queue.put, ["late"]).start()
            assert queue.get() == "late"

            near, far = context.Pipe()
            worker = started(echo, far)
            for size in (0, 1, 127, 128, 129, 4091, 4092, 4093, 16384, 16385, 3_000_000):
                data = os.urandom(size)
                near.send_bytes(data)
                room = bytearray(size + 1)
                assert near.recv_bytes_into(room, 1) == size and room[1:] == data
            worker.terminate()
            print("same")
    """
    result = run.script(source, method)
    assert (result.returncode, result.stdout) == (0, "same\n"), result.stderr
    assert result.stderr.count("died with") == result.stderr.count("the wait for a queue goes on") <= 1


@pytest.mark.parametrize("duplex", [True, False])
def test_a_send_to_a_dead_worker_does_not_block(run, duplex):
    result = run.script(f"""
        import os, winsafe_mp
        if __name__ == "__main__":
            far, near = winsafe_mp.Pipe({duplex})
            winsafe_mp.Process(target=lambda: len(far.recv_bytes()) == 1 << 20 and os._exit(4)).start()
            while True:
                near.send_bytes(bytes(1 << 20))
    """)
    assert "WorkerDied" in result.stderr
    assert "exit code 4" in result.stderr


def test_a_clean_exit_that_leaves_no_eof_is_still_noticed(run):
    result = run.script("""
        import winsafe_mp
        if __name__ == "__main__":
            near, far = winsafe_mp.Pipe()
            winsafe_mp.Process(target=id, args=(far,)).start()
            near.recv()
    """)
    assert result.stderr.splitlines()[-1].startswith("EOFError: Worker 'SpawnProcess-1'")


@pytest.mark.parametrize("encoding", ["cp1252", "gbk", "ascii"])
def test_messages_survive_a_strict_console_of_any_encoding(run, encoding):
    source = r"""
        import sys, winsafe_mp
        sys.stderr.reconfigure(encoding=sys.argv[1], errors="strict")
        TEXT = "管道已结束 la canalización \U0001f3ae \udcff"
        def work(link): raise OSError(TEXT)
        if __name__ == "__main__":
            near, far = winsafe_mp.Pipe()
            winsafe_mp.Process(target=work, args=(far,)).start()
            try:
                near.recv()
            except winsafe_mp.WorkerDied as error:
                assert TEXT in error.traceback
    """
    result = run.script(source, encoding, encoding=encoding)
    assert result.returncode == 0, result.stderr
    text = "管道已结束 la canalización \U0001f3ae".encode(encoding, "backslashreplace").decode(encoding)
    assert text in result.stderr


@posix_only
def test_a_pipes_descriptor_still_blocks_for_whoever_takes_it():
    near, far = winsafe_mp.Pipe()
    worker = winsafe_mp.Process(
        target=lambda: (far.send(1), time.sleep(0.4), os.write(far.fileno(), b"late"))
    )
    worker.start()
    assert (near.recv(), os.read(near.fileno(), 4)) == (1, b"late")
    worker.join()


@posix_only
def test_a_forked_child_runs_its_own_exit_hooks_and_not_its_parents(run):
    source = """
        import atexit, multiprocessing, winsafe_mp
        winsafe_mp.install()
        atexit.register(print, "parent")
        worker = multiprocessing.get_context("fork").Process(target=atexit.register, args=(print, "child"))
        worker.start()
        worker.join()
    """
    assert succeeded(run.script(source)) == "child\nparent\n"


def test_an_unknown_layout_is_left_alone_with_a_warning(run):
    name = "reduce_pipe_connection" if WINDOWS else "reduce_connection"
    result = run.script(f"""
        import multiprocessing.connection, winsafe_mp
        del multiprocessing.connection.{name}
        winsafe_mp.install()
        near, far = multiprocessing.Pipe()
        far.send("works")
        print(near.recv())
    """)
    assert result.stdout == "works\n"
    assert "leaves pipes unprotected" in result.stderr


@posix_only
def test_a_pool_replaces_a_worker_whose_own_child_lives_on(run):
    source = """
        import multiprocessing as mp, os
        if __name__ == "__main__":
            os.mkfifo("go")
            with mp.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
                print(pool.map(os.system, ["cat go &", "echo done > go"], chunksize=1))
    """
    assert sorted(succeeded(run.protected(run.write("main.py", source))).splitlines()) == ["[0, 0]", "done"]
