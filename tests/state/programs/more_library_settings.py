import copyreg
import functools
import json
import logging
import multiprocessing as mp
import pickle
import string
import sys
import warnings

import numpy as np

from tests.state.programs.workers import in_worker

mp.set_start_method(sys.argv[1], force=True)
sys.setrecursionlimit(3210)
json.dumps = functools.partial(json.dumps, sort_keys=True)
string.digits = np.arange(2)
setattr(string, "hexdigits", "set")  # noqa: B010


def configure():
    from textwrap import TextWrapper

    TextWrapper.sentence_end_re = 7


configure()
logging.getLogger("json").addHandler(logging.StreamHandler(sys.stdout))
logging.getLogger("py.warnings").addHandler(logging.NullHandler())
logging.captureWarnings(True)
copyreg.pickle(slice, lambda value: (str, ("reduced",)))


def show():
    import textwrap

    print(sys.getrecursionlimit(), json.dumps({"b": 1, "a": 2}), string.digits)
    print(getattr(string, "hexdigits"), textwrap.TextWrapper.sentence_end_re)  # noqa: B009
    logging.getLogger("json").warning(pickle.loads(pickle.dumps(slice(1))))
    warnings.warn("captured")  # noqa: B028


in_worker(show)
