"""Which names does a function's code change, and which does it read?"""

from __future__ import annotations

import dis
import functools
from collections import Counter
from types import CodeType

from .._pickling.definitions import codes_in

_LOADS = ("LOAD_GLOBAL", "LOAD_ATTR", "LOAD_METHOD")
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
        for index, step in enumerate(steps):
            kind, target = step.opname, None
            if kind in _LOADS:
                loads[step.argval] += 1
                target = index - 1 if step.argval in _CHANGING and kind != "LOAD_GLOBAL" else None
            elif kind in ("STORE_GLOBAL", "DELETE_GLOBAL", "STORE_ATTR", "DELETE_ATTR"):
                target, before = index, steps[index - 1]
                if (
                    kind == "STORE_GLOBAL"
                    and "LOAD_FAST" in before.opname
                    and _names(before)[-1] in parameters
                ):
                    given.add(step.argval)
            elif kind in ("STORE_SUBSCR", "DELETE_SUBSCR"):
                target = _subscripted(steps, index)
            if target is not None and "LOAD_FAST" in steps[target].opname:
                target = _given_to(steps, target)
            if target is not None and steps[target].opname.endswith(("_GLOBAL", "_ATTR")):
                name = steps[target].argval
                is_of_local = (
                    steps[target].opname.endswith("_ATTR") and steps[target - 1].opname not in _LOADS
                )
                loads[name] -= target != index
                if not (is_of_local and target == index and each.co_name == "__init__"):
                    written.add(f".{name}" if is_of_local else name)
    return written, set(+loads) - given


def _given_to(steps: list[dis.Instruction], index: int) -> int | None:
    """Return the index of the step that gave its value to the local variable at `index`."""
    stores = (at for at in range(index, 0, -1) if steps[at].opname.startswith("STORE_FAST"))
    return next((at - 1 for at in stores if _names(steps[at])[0] in _names(steps[index])), None)


def _names(step: dis.Instruction) -> tuple[str, ...]:
    return step.argval if type(step.argval) is tuple else (step.argval,)  # From 3.13, a step may do two.


def _subscripted(steps: list[dis.Instruction], index: int) -> int:
    """Return the index of the step that gives the container for the subscript at `index`."""
    if steps[index - 1].opname.startswith(("SWAP", "ROT_")):  # As in `counts[key] += 1`.
        copies = (at for at in range(index - 1, 0, -1) if steps[at].opname in ("COPY", "DUP_TOP_TWO"))
        index = next(copies, index)
        index -= steps[index].opname == "COPY"
    pushed = 0
    while index > 1 and pushed < 1:  # Go back over the key.
        index -= 1
        pushed += dis.stack_effect(steps[index].opcode, steps[index].arg, jump=False)
    before = steps[index - 1]
    is_nested = before.opname == "BINARY_SUBSCR" or before.argrepr == "[]"
    return _subscripted(steps, index - 1) if is_nested else index - 1
