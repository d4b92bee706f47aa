"""Run each command of `winsafe-mp`, or script, in a fork and a folder of its own, to import torch once."""

import json
import os
import runpy
import sys

import torch._dynamo  # noqa: F401

from winsafe_mp.__main__ import main

for name, command in json.loads(sys.argv[1]).items():
    os.makedirs(name, exist_ok=True)
    if pid := os.fork():
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
        continue
    os.chdir(name)
    os.dup2(os.open("stderr", os.O_WRONLY | os.O_CREAT), 2)
    if command[0] == "run":
        main(command)
    else:
        sys.argv[:] = command
        runpy.run_path(command[0], run_name="__main__")
    break
