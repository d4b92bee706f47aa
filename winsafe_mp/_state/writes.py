"""Which names does a function's code change, and which does it read?"""

from __future__ import annotations

import dis
import functools
from collections import Counter
from types import CodeType

from .._pickling.definitions import codes_in

_LOADS = ("LOAD_GLOBAL", "LOAD_ATTR", "LOAD_METHOD")
_STORES = ("STORE_GLOBAL", "DELETE_GLOBAL", "STORE_ATTR", "DELETE_ATTR")
_ITEM_STORES = {"STORE_SUBSCR": 1, "DELETE_SUBSCR": 1, "STORE_SLICE": 2}  # With the parts of the key.
_CHANGING = {
    *("append", "appendleft", "extend", "insert", "add", "update", "setdefault", "pop", "popitem", "remove"),
    *("discard", "clear", "sort", "set", "seed"),
}


@functools.lru_cache(maxsize=4096)
def writes_and_reads(code: CodeType) -> tuple[set[str], set[str]]:
    """An attribute of a local variable is written as ".name". In `__init__` that changes no older object.

    A global that is given one of the function's arguments does not count as read.
    """
    written, loads, given = set[str](), Counter[str](), set[str]()
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    for each in codes_in(code):
        steps = [step for step in dis.get_instructions(each) if step.opname != "EXTENDED_ARG"]
        loads.update(step.argval for step in steps if step.opname in _LOADS)
        depths = _depths(steps)
        for index in range(1, len(steps)):
            if (target := _changed_by(steps, depths, index)) is None:
                continue
            kind, name, before = steps[target].opname, steps[target].argval, steps[target - 1]
            is_of_local = kind.endswith("_ATTR") and before.opname not in _LOADS
            loads[name] -= kind in _LOADS
            if kind == "STORE_GLOBAL" and "LOAD_FAST" in before.opname and _names(before)[-1] in parameters:
                given.add(name)
            if not (is_of_local and kind in _STORES and each.co_name == "__init__"):
                written.add(f".{name}" if is_of_local else name)
    return written, set(+loads) - given


def _changed_by(steps: list[dis.Instruction], depths: list[int], index: int) -> int | None:
    """Return the index of the step that names the global or attribute which the step at `index` changes."""
    kind, earlier = steps[index].opname, range(index - 1, -1, -1)
    if kind in _STORES:
        return index
    if kind in _ITEM_STORES:
        is_in_place = steps[index - 1].opname.startswith(("SWAP", "ROT_"))  # As in `counts[key] += 1`.
        depth = depths[index - 1] - _ITEM_STORES[kind] - is_in_place
        loads = (at for at in earlier if steps[at].opname.startswith("LOAD_"))
        target = next((at for at in loads if 0 <= depths[at] - depth < len(_names(steps[at]))), 0)
    elif kind in _LOADS[1:] and steps[index].argval in _CHANGING:
        target = index - 1
    else:
        return None
    if "LOAD_FAST" in steps[target].opname:  # Look for what that variable was given.
        stores = (at for at in earlier if steps[at].opname.startswith("STORE_FAST"))
        target = next((at - 1 for at in stores if _names(steps[at])[0] in _names(steps[target])), target)
    return target if steps[target].opname in _LOADS else None


def _depths(steps: list[dis.Instruction]) -> list[int]:
    """Return how many values are on the stack after each step."""
    depths, after_jump = [0], dict[int, int]()
    for step in steps:
        depth = after_jump.get(step.offset, depths[-1])
        if step.opcode in dis.hasjrel + dis.hasjabs:
            after_jump[step.argval] = depth + dis.stack_effect(step.opcode, step.arg, jump=True)
        depths.append(depth + dis.stack_effect(step.opcode, step.arg, jump=False))
    return depths[1:]


def _names(step: dis.Instruction) -> tuple[str, ...]:
    """From Python 3.13, one step may load or store two local variables."""
    return step.argval if "FAST" in step.opname and type(step.argval) is tuple else (step.argval,)
