import json
import logging
import multiprocessing as mp
import sys
import warnings

import numpy as np

from tests.state.programs.workers import in_worker

mp.set_start_method(sys.argv[1], force=True)
np.random.seed(3)
np.random.rand()
np.seterr(divide="raise")
warnings.filterwarnings("error", "strict")
logging.getLogger("trainer").setLevel(5)
json.JSONEncoder.default = lambda self, value: "patched"


def show():
    print(np.random.randint(1000), np.geterr()["divide"], logging.getLogger("trainer").level)
    try:
        warnings.warn("strict")  # noqa: B028
    except UserWarning:
        print(json.dumps(object()))


in_worker(show)
