"""The parent's part in an orderly exit, which has these steps.

1. Threads end and `atexit` hooks run, while queues and workers still work.
2. Workers that are handling Ctrl-C get time for their `finally` blocks, and those that use a Manager finish
   ahead of it. That is this file.
3. multiprocessing closes queues, terminates daemon workers and joins the others. One that is proved to wait
   for something that cannot come is told so (`join`).
4. Reports that nobody has seen are printed.
5. `__del__` methods run. Their messages to workers that step 3 ended are logged, not raised (`late_exit`).
"""

from __future__ import annotations

import os
import signal
import sys
import time
from collections.abc import Callable

from .._base.this_process import this_process
from .._base.timer import CLEANUP_SECONDS, Timer
from .._crash import ctrl_c
from .._crash.children import living
from .._crash.record import Worker
from .._crash.report import Ending, Notice, Question
from .ends import End
from .stall import Stall, stuck_among

_SIGNAL_SECONDS = 0.15
_START_SECONDS = 60.0


def uncaught() -> BaseException | None:
    return getattr(sys, "last_value", None)


def is_explained_elsewhere(far: End) -> bool:
    """During exit: did a worker with the pipe end `far` fail, or did the exit or Ctrl-C end it?"""
    return any(each.failed or each.stopped_at_exit or ctrl_c.interrupted_here() for each in far.holders)


def before_exit() -> None:
    this_process.is_exiting = True
    try:
        _let_interrupted_finish([each for each in living() if each.daemon])
        if sys.platform != "win32":
            # The exit removes the names of locks next, and a child that is still starting needs them.
            starting = [each for each in living() if not each.daemon and each.report.descriptor is not None]
            _wait_until(
                starting, lambda worker: worker.said(Notice.RUNNING) or bool(worker.ending), _START_SECONDS
            )
        if uncaught() is None:
            _outlive_users_of_managers()
    except KeyboardInterrupt:
        return  # A second Ctrl-C means "now".


def _let_interrupted_finish(daemons: list[Worker]) -> None:
    """Give daemon workers that got Ctrl-C time for their `finally` blocks, ahead of termination."""
    # A worker's background thread could answer before its main thread has had a turn to see the signal.
    _wait_until(daemons, lambda _: False, _SIGNAL_SECONDS)
    asked = {worker: worker.ask(Question.THREADS) for worker in daemons}
    _wait_until(
        daemons,
        lambda worker: not worker.said(Notice.RUNNING) or worker.answer(Question.THREADS, asked[worker]),
        0.5,
    )
    finishing = []
    for worker, number in asked.items():
        answer = worker.answer(Question.THREADS, number)
        if worker.exitcode is not None or not answer:
            continue
        if answer["interrupted"] or worker.ending is Ending.INTERRUPT:
            ctrl_c.note_interrupt()
            finishing.append(worker)
        elif isinstance(uncaught(), KeyboardInterrupt) and not answer["ignores_ctrl_c"]:
            if not answer["activity"]["stuck"]:  # It may have left its `except` block, and be saving.
                finishing.append(worker)
            elif sys.platform != "win32" and worker.pid:  # Only the parent got the signal.
                os.kill(worker.pid, signal.SIGINT)
                finishing.append(worker)
    _wait_until(finishing, lambda _: False, CLEANUP_SECONDS)


def _outlive_users_of_managers() -> None:
    """Wait for the workers that use a Manager. The exit would shut it down before it joins them."""
    stall, looking = Stall("the exit's join()"), None
    while users := [each for each in living() if each.proxies and not (each.daemon or each.is_manager)]:
        looking = looking or stuck_among(users)
        try:
            next(looking)
        except StopIteration as done:
            if len(done.value) == len(users):
                return  # All are stuck, perhaps until the Manager or a daemon worker is ended.
            looking = None
        stall.tick(dict.fromkeys(users, "a user of a Manager"))
        time.sleep(0.02)
        for worker in users:
            worker.refresh()


def _wait_until(workers: list[Worker], done: Callable[[Worker], bool], seconds: float) -> None:
    timer = Timer(seconds)
    while True:
        for worker in workers:
            worker.refresh()
        workers = [worker for worker in workers if worker.exitcode is None and not done(worker)]
        if not workers or timer.expired():
            return
        time.sleep(0.01)
