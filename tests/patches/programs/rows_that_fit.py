"""Import the modules that are named, and print their rows that have not been applied."""

import importlib
import logging
import sys

import winsafe_mp
from winsafe_mp._patches import engine

logging.getLogger("winsafe_mp").addHandler(logging.StreamHandler(sys.stdout))
winsafe_mp.install(fast_envs=True, like_linux=True, rescue="rescued")
for name in sys.argv[1:]:
    importlib.import_module(name)
applied = {group[0]: met for group, met in engine._groups.items() if group[0].module in sys.argv}
assert {row.module for row in applied} == set(sys.argv[1:])
print([row for row, met in applied.items() if not met])
