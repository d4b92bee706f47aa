import concurrent.futures
import multiprocessing
import os
import pickle
import signal
import threading
from multiprocessing.connection import wait
from pathlib import Path

import pytest

import winsafe_mp
from winsafe_mp import WorkerDied

from ..support import DEADLINE, METHODS, needs, needs_dill, succeeded

PROGRAMS = Path(__file__).with_name("programs")


class Doubler(winsafe_mp.Process):
    def __init__(self, link):
        super().__init__()
        self.link = link

    def run(self):
        self.link.send(2 * self.link.recv())
        raise KeyError("after the answer")


def die_or_wait(number):
    if number:
        threading.Event().wait()
    os.kill(os.getpid(), getattr(signal, "SIGKILL", 15))


@pytest.mark.parametrize("method", METHODS)
def test_the_context_is_whole(method):
    context = winsafe_mp.get_context(method)
    assert isinstance(context, multiprocessing.context.BaseContext)
    assert context.get_start_method() == method
    assert context.get_context() is context is pickle.loads(pickle.dumps(context))
    assert context.get_context("spawn") is winsafe_mp.get_context()
    value, done = context.Value("i", 1), context.Event()

    def bump():
        value.value += 1
        done.set()

    worker = context.Process(target=bump)
    worker.start()
    assert done.wait(DEADLINE)
    worker.join(DEADLINE)
    assert (value.value, worker.exitcode) == (2, 0)


@pytest.mark.parametrize("arguments", [{"method": "clone"}, {"backend": "loky"}])
def test_a_wrong_argument_is_named(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments.values()))):
        winsafe_mp.get_context(**arguments)


def test_a_subclass_keeps_its_pipe_in_an_attribute():
    near, far = winsafe_mp.Pipe()
    worker = Doubler(far)
    worker.start()
    near.send(21)
    assert near.recv() == 42
    with pytest.raises(WorkerDied, match="after the answer") as caught:
        near.recv()
    assert (caught.value.name, caught.value.pid, caught.value.exitcode) == (worker.name, worker.pid, 1)
    worker.join(DEADLINE)


def test_functions_and_classes_from_a_notebook_travel_both_ways(run):
    assert succeeded(run("-c", (PROGRAMS / "notebook_cell.py").read_text())) == "True\n"


def test_a_scripts_own_functions_go_by_name_unless_they_are_under_the_guard(run):
    assert succeeded(run(PROGRAMS / "target_under_the_guard.py")) == "top guarded\n"


@needs_dill
def test_multiprocess_sends_lambdas_through_queues_and_pools():
    context = winsafe_mp.get_context(backend="multiprocess")
    queue = context.Queue()
    worker = context.Process(target=lambda out: (out.put(lambda: 42), 1 / 0), args=(queue,))
    worker.start()
    assert queue.get()() == 42
    with pytest.raises(WorkerDied, match="ZeroDivisionError"):
        queue.get()
    worker.join(DEADLINE)
    with context.Pool(1) as pool:
        assert pool.map(lambda each: each + 1, [1, 2]) == [2, 3]


def test_an_executor_runs_on_it_and_its_broken_pool_is_explained(capfd):
    with concurrent.futures.ProcessPoolExecutor(1, mp_context=winsafe_mp.get_context()) as executor:
        assert list(executor.map(abs, [-1, -2])) == [1, 2]
        with pytest.raises(concurrent.futures.process.BrokenProcessPool):
            executor.submit(os._exit, 5).result(DEADLINE)
    winsafe_mp._crash.printing.flush()
    assert "exit code 5" in capfd.readouterr().err


@needs("torch")
@pytest.mark.slow
def test_a_dataloader_runs_on_it():
    import torch

    loader = torch.utils.data.DataLoader(
        torch.arange(6), batch_size=2, num_workers=1, multiprocessing_context=winsafe_mp.get_context()
    )
    assert [batch.tolist() for batch in loader] == [[0, 1], [2, 3], [4, 5]]


def test_the_pool_does_what_the_stock_one_does():
    pool = winsafe_mp.get_context().Pool(2)
    assert pool.map(abs, range(-9, 0)) == list(range(9, 0, -1))
    assert pool.map(abs, []) == list(pool.imap(abs, [])) == []
    assert pool.starmap(pow, [(2, 3), (3, 2)]) == [8, 9]
    assert list(pool.imap(abs, iter([-1, -2, -3]), chunksize=2)) == [1, 2, 3]
    assert sorted(pool.imap_unordered(abs, [-1, -2])) == [1, 2]
    with pytest.raises(ValueError, match="invalid literal") as caught:
        pool.apply(int, ("x",))
    assert "Traceback" in str(caught.value.__cause__)
    with pytest.raises(TypeError, match="a thread lock"):
        pool.apply(id, (threading.Lock(),))
    with pytest.raises(multiprocessing.pool.MaybeEncodingError):
        pool.apply(threading.Lock)
    seen = []
    late = pool.apply_async(abs, (-5,), callback=seen.append)
    pool.close()
    pool.join()
    assert (late.get(0), seen) == (5, [5])
    with pytest.raises(ValueError, match="not running"):
        pool.map(abs, [1])


def test_the_pool_replaces_workers_that_have_done_their_share():
    with winsafe_mp.get_context().Pool(1, maxtasksperchild=1) as pool:
        names = [pool.apply(eval, ("__import__('multiprocessing').current_process().name",)) for _ in "ab"]
    assert names[0] != names[1]


def test_the_pool_raises_for_a_killed_worker_while_others_still_work():
    with winsafe_mp.get_context().Pool(2) as pool:
        with pytest.raises(WorkerDied, match="PoolWorker"):
            pool.map_async(die_or_wait, [1, 0], chunksize=1).get(DEADLINE)
        with pytest.raises(WorkerDied, match="in the middle of a task with exit code 0"):
            pool.apply_async(os._exit, (0,)).get(DEADLINE)
        assert pool.apply_async(abs, (-1,)).get(DEADLINE) == 1


def test_a_pool_whose_initializer_fails_raises_instead_of_respawning_for_ever():
    with winsafe_mp.get_context().Pool(1, int, ("not a number",)) as pool:
        for _ in range(2):
            with pytest.raises(WorkerDied, match="not a number"):
                pool.apply_async(abs, (1,)).get(DEADLINE)


def test_a_wait_takes_more_than_63_handles():
    pipes = [winsafe_mp.Pipe() for _ in range(130)]
    near = [each for each, _ in pipes]
    assert wait(near, 0.05) == []
    for index in (0, 129):
        threading.Timer(0.05, pipes[index][1].send, [index]).start()
        assert wait(near, DEADLINE) == [near[index]]
        assert near[index].recv() == index


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_128_workers(run):
    assert succeeded(run(PROGRAMS / "many_workers.py")) == "8256 {0}\n"
