"""Cap the threads of BLAS and OpenMP in a worker. Each idle one commits tens of megabytes on Windows."""

from __future__ import annotations

import os
import sys

from .._base import log
from .._base.settings import settings

THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
)


def cap_threads(count: int) -> None:
    settings.threads_are_capped = True
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(count)))
    # The variables are read when a library loads, which in a forked child was long ago.
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(count)
    if "numpy" in sys.modules:
        try:
            import threadpoolctl
        except ImportError:
            report = log.tell_parent if settings.worker_threads else log.warning
            report("NumPy was loaded before the fork, so its threads are not capped. Install threadpoolctl.")
        else:
            threadpoolctl.threadpool_limits(count)
