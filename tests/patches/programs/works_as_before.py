"""Uses of pipes and queues that work without the library: works_as_before.py METHOD."""

import multiprocessing
import os
import sys
import threading

import winsafe_mp


def die(link):
    os._exit(3)


def answer(link):
    link.send("from the replacement")


def leave(link):
    pass


def echo(link):
    while True:
        link.send_bytes(link.recv_bytes())


def linger(link, done):
    link.close()
    done.wait()


def die_on_queue(queue):
    os._exit(3)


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
