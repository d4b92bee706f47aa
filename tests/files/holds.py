"""Holders that `winsafe_mp.testing.held` does not offer, and a hold that ends at the first retry."""

import logging
import subprocess
import sys
from contextlib import contextmanager

from winsafe_mp.testing import held

_WAYS = {
    "map": "import mmap; view = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ); file.close()",
    "lock": "import msvcrt; msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1000)",
    "h5py": "import h5py; opened = h5py.File(file.name)",
}


@contextmanager
def holding(path, way="read"):
    """Like `held`, where `way` is a `share` or one of the ways above."""
    if way not in _WAYS:
        with held(path, share=way) as release:
            yield release
        return
    source = f"import sys; file = open(sys.argv[1], 'rb'); {_WAYS[way]}; print(flush=True); sys.stdin.read()"
    with subprocess.Popen([sys.executable, "-c", source, path], stdin=-1, stdout=-1) as holder:
        assert holder.stdout.readline()
        yield lambda: (holder.stdin.close(), holder.wait())


@contextmanager
def held_until_retried(path, way="read"):
    """Fail unless the block meets the hold and tries again."""
    logger, released = logging.getLogger("winsafe_mp"), []

    def on_record(record):
        if "retrying" in record.getMessage() and not released:
            released.append(release())

    level = logger.level
    with holding(path, way) as release:
        logger.setLevel(logging.INFO)
        logger.addFilter(on_record)
        try:
            yield
        finally:
            logger.removeFilter(on_record)
            logger.setLevel(level)
    assert released, f"nothing waited for {path}"
