"""CPython's own tests of multiprocessing, as one module.

    winsafe-mp run -m unittest tests.cpython_suite

START_METHOD picks the method (spawn). It needs a Python that came with its `test` package.
"""

import os
import unittest

from test import _test_multiprocessing

# These expect an error where the library now does what was asked.
DIFFERENT = set()

_test_multiprocessing.install_tests_in_module_dict(globals(), os.environ.get("START_METHOD", "spawn"))


def load_tests(loader, tests, pattern):
    cases = (case for suite in tests for case in suite)
    return unittest.TestSuite(case for case in cases if case.id().rpartition(".")[2] not in DIFFERENT)
