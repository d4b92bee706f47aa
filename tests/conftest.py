import logging
import multiprocessing
import signal

import pytest

from winsafe_mp import rmtree, shutdown

from .selections import INSTALLED, PORTABLE, QUICK, SLOW_UNDER_WINE
from .support import WINDOWS, WINE, Runner

if not WINDOWS:
    import resource

    # macOS allows 256 descriptors by default, and some tests open more pipes than that.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < 2048:
        resource.setrlimit(resource.RLIMIT_NOFILE, (2048 if hard < 0 else min(2048, hard), hard))

    # `nohup`, or a shell's `&`, starts the tests with these ignored, and their programs would inherit that.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    marked = {
        "slow": SLOW_UNDER_WINE if WINE else (),
        "portable": PORTABLE,
        "installed": INSTALLED,
        "quick": QUICK,
    }
    for item in items:
        for marker, starts in marked.items():
            if item.nodeid.removeprefix("tests/").startswith(starts):
                item.add_marker(marker)


@pytest.fixture
def run(tmp_path):
    runner = Runner(tmp_path)
    yield runner
    runner.kill_survivors()
    rmtree(runner.temp)


@pytest.fixture(autouse=True)
def no_process_is_left():
    yield
    left = multiprocessing.active_children()
    shutdown(left, timeout=0)
    assert left == []


@pytest.fixture
def on_retry():
    """Call a function at the first retry, which orders a release after a failed try without any sleep."""
    logger, actions = logging.getLogger("winsafe_mp"), []

    class Trigger(logging.Handler):
        def emit(self, record):
            if "retrying" in record.getMessage() and actions:
                actions.pop()()

    handler, level = Trigger(), logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    yield actions.append
    logger.removeHandler(handler)
    logger.setLevel(level)
    assert not actions, "nothing was retried"
