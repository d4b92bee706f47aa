"""Wrap the stock calls that spawn a process, to use a spare process and not hang on a child that dies."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from typing import Any

from .._base.backend import Backend
from .._watch import handover


def spawnv_passfds(backend: Backend, stock: Callable[..., Any]) -> Callable[..., Any]:
    def spawnv_passfds(path: Any, args: Sequence[Any], passfds: Sequence[int]) -> Any:
        if (warm_start := _warm_start()) and list(args[-3::2]) == ["-c", "--multiprocessing-fork"]:
            pid = warm_start.create_process(
                lambda program, descriptors: stock(path, [*args[:-2], program, args[-1]], descriptors),
                *(args[-2], passfds),
            )
        else:
            pid = stock(path, args, passfds)
        if "--multiprocessing-fork" in args:
            read_end = passfds[-2]
            if any(f"pipe_handle={read_end}" in os.fsdecode(arg) for arg in args):
                # Close our copy of the pipe's read end, but keep its number: the caller closes that later.
                null = os.open(os.devnull, os.O_RDONLY)
                os.dup2(null, read_end, inheritable=False)
                os.close(null)
        return pid

    return spawnv_passfds


def winapi(backend: Backend, stock: Any) -> object:
    """Return a substitute for `_winapi`, whose `CreateProcess` may use a spare process instead."""

    def create_process(path: str, command: str, *rest: Any) -> Any:
        parts = re.fullmatch(r'(.* "-c" )"([^"]*)"( "--multiprocessing-fork")', command)
        if not (parts and (warm_start := _warm_start())):
            return stock.CreateProcess(path, command, *rest)

        def create(program: str, descriptors: Sequence[int]) -> Any:
            from subprocess import list2cmdline

            return stock.CreateProcess(path, f"{parts[1]}{list2cmdline([program])}{parts[3]}", *rest)

        return warm_start.create_process(create, parts[2], ())

    body = {
        "CreateProcess": staticmethod(create_process),
        "__getattr__": lambda _, name: getattr(stock, name),
    }
    return type("WinApi", (), body)()


def _warm_start() -> Any:
    return getattr(handover.current(), "warm_start", None)
