"""CPython's own tests of multiprocessing, as one module.

    winsafe-mp run -m unittest tests.cpython_suite

START_METHOD picks the method (spawn). It needs a Python that came with its `test` package.
"""

import os
import unittest

from test import _test_multiprocessing

LEFT_OUT = (
    # On 3.11 this one sleeps for five minutes, with or without the library, if a thread gets a task in time.
    "WithThreadsTestPool.test_terminate",
    # These expect that a lambda or a local function cannot be pickled.
    "test_unpickleable_result",
)

_test_multiprocessing.install_tests_in_module_dict(globals(), os.environ.get("START_METHOD", "spawn"))


def load_tests(loader, tests, pattern):
    cases = (case for suite in tests for case in suite)
    return unittest.TestSuite(case for case in cases if not case.id().endswith(LEFT_OUT))
