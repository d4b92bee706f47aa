"""The words and mailboxes that the parent shares with its workers.

To give an order, the parent writes a new value to a worker's `asked` word and wakes it. The worker copies
that value to `answered` when it is done, and wakes the parent. So after Ctrl-C, at whatever moment, the two
words still tell who is busy. A message longer than the mailbox goes in parts, one order each.
"""

from __future__ import annotations

import mmap

from .memory import Memory, Region
from .wakeup import WAKEUP_BYTES

__all__ = ["CALL", "CLOSE", "MAILBOX_BYTES", "MORE", "NO_ENV", "PART", "STEP", "Control", "order"]

STEP = 1  # Step every env, with the actions in shared memory.
CALL = 2  # The mailbox holds a message, or its last part.
PART = 3  # The mailbox holds an earlier part.
MORE = 4  # Put the next part of the reply in the mailbox.
CLOSE = 5
NO_ENV = -1
MAILBOX_BYTES = 1 << 17

_WORDS = 6


def order(serial: int, slot: int, command: int) -> int:
    """`slot` says where observations go."""
    return serial << 8 | slot << 4 | command


class Control:
    """Each attribute has one entry per worker."""

    def __init__(self, memory: Memory, region: Region, workers: int) -> None:
        self.mapping: mmap.mmap = memory.map(region)
        view = memoryview(self.mapping)[2 * WAKEUP_BYTES * workers :]
        words = view[: 8 * _WORDS * workers].cast("q")
        columns = [words[each * workers : (each + 1) * workers] for each in range(_WORDS)]
        self.asked, self.answered = columns[:2]
        self.request_size, self.reply_size = columns[2:4]  # A reply's size is that of all its parts.
        self.at_env = columns[4]  # The env being run, to name it if the worker dies or hangs.
        self.closing = columns[5]  # The parent no longer wants the result of the running call.
        boxes = view[8 * _WORDS * workers :]
        self.mailboxes = [boxes[each * MAILBOX_BYTES : (each + 1) * MAILBOX_BYTES] for each in range(workers)]

    @staticmethod
    def size(workers: int) -> int:
        return workers * (2 * WAKEUP_BYTES + 8 * _WORDS + MAILBOX_BYTES)
