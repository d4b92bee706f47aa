"""A user's script that imports SB3 at its top. It prints the time and memory that its vector env takes."""

import json
import sys
import time
from contextlib import closing
from functools import partial
from importlib import import_module

import psutil
from benchmark_envs import cartpole
from stable_baselines3.common.env_util import make_vec_env

if __name__ == "__main__":
    module, name, options, count, how = json.loads(sys.argv[1])
    kind, started = partial(getattr(import_module(module), name), **options), time.perf_counter()
    envs = kind([cartpole] * count) if how == "plain" else make_vec_env(cartpole, count, vec_env_cls=kind)
    with closing(envs):
        envs.reset()
        seconds = time.perf_counter() - started
        helpers = psutil.Process().children(recursive=True)  # The workers, and any fork server.
        # Linux can share out the pages that processes have in common. Windows counts them in each.
        sizes = [each.memory_full_info().pss if psutil.LINUX else each.memory_info().rss for each in helpers]
    print(json.dumps({"seconds": seconds, "GB": sum(sizes) / 1e9}))
