"""In a worker that starts the stock way: get a part of the script's state from the parent.

The request goes through the worker's report, and the answer through a temporary file. `supplier` writes it.
"""

from __future__ import annotations

import os
import pickle
import time

from .._base.machine import is_running
from .._crash.recorder import Recorder
from .._crash.report import Notice, Question, new_file, open_once
from .._state.restore import State


def request(me: Recorder, number: int, name: str, loaded: int) -> list[tuple[State, list[object]]]:
    """Get the pickles that define `name`, except the first `loaded`. `number` counts the requests."""
    descriptor, path = new_file()
    with open(descriptor, "rb") as file:
        is_heard = me.say(Notice.REQUEST, (name, loaded, path), number)
        while me.report.counters()[Question.DELIVERY] < number:
            if not (is_heard and is_running(me.parent_pid)):
                os.close(open_once(path))
                raise EOFError(f"This worker lacks the script's {name!r}, and cannot reach its parent.")
            time.sleep(0.005)
        answer: str | list[tuple[State, list[object]]] = pickle.loads(file.read())
    if isinstance(answer, str):
        raise pickle.UnpicklingError(answer)
    return answer
