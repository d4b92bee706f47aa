"""The integers (words) and message buffers (mailboxes) that the parent shares with its workers.

To give an order, the parent writes a new value to a worker's `asked` word and wakes it. The worker copies
that value to `answered` when it is done, and wakes the parent. So after Ctrl-C, at whatever moment, the two
words still tell who is busy. A message longer than the mailbox goes in parts, one order each.

Each side calls `barrier` between writing its data and writing its word, and between reading the other's
word and reading the data. A wake-up cannot stand in for that, since it may be left over from before.

A wake-up costs more than a light env's step. So while orders follow each other closely, each side stays awake
for a moment and says so in a word, and the other leaves the wake-up out. Before it sleeps, a side clears that
word, calls `barrier`, and looks once more.
"""

from __future__ import annotations

import sys
from threading import RLock

from .shared_memory import Memory, Region
from .wakeup import WAKEUP_BYTES

STEP = 1  # Step every env, with the actions in shared memory.
CALL = 2  # The mailbox holds a message, or its last part.
PART = 3  # The mailbox holds an earlier part.
MORE = 4  # Put another part of the reply in the mailbox.
CLOSE = 5
COMMAND = 7  # The bits of an order that hold one of the above.
CTRL_C_IS_HANDLED = 8  # A flag: the parent's program handles Ctrl-C, so this order must not be interrupted.
NO_ENV = -1
MAILBOX_BYTES = 1 << 17
AWAKE_SECONDS = 0.002 if sys.platform == "win32" else 0.0004

_WORDS = 9


def order(serial: int, slot: int, command: int) -> int:
    """Pack an order into one integer. `slot` says which buffer the observations go to."""
    return serial << 8 | slot << 4 | command


def slot_of(order: int) -> int:
    return order >> 4 & 15


class Control:
    """The shared words and mailboxes. Each is a sequence with one entry per worker."""

    def __init__(self, memory: Memory, region: Region, workers: int) -> None:
        self.mapping, self._lock = memory.map(region), RLock()
        view = memoryview(self.mapping)[2 * WAKEUP_BYTES * workers :]
        words = view[: 8 * _WORDS * workers].cast("q")
        columns = [words[each * workers : (each + 1) * workers] for each in range(_WORDS)]
        self.asked, self.answered = columns[:2]
        # For a part of a message, its size, which is negative for the first. For MORE, where to go on.
        self.detail = columns[2]
        self.reply_size = columns[3]  # The size of the whole reply, over all its parts.
        self.at_env = columns[4]  # The env being run, to name it if the worker dies or hangs.
        self.abandoned = columns[5]  # The parent no longer wants the result of the running call.
        self.permit = columns[6]  # See `Permits`.
        self.is_awake = columns[7]  # The worker is looking for its next order, and needs no wake-up.
        self.parent_is_awake = columns[8]  # The parent needs no wake-up. Only the first entry is used.
        boxes = view[8 * _WORDS * workers :]
        self.mailboxes = [boxes[each * MAILBOX_BYTES : (each + 1) * MAILBOX_BYTES] for each in range(workers)]

    def barrier(self) -> None:
        """Keep the processor from moving reads and writes across this point, as ARM otherwise does.

        Nothing earlier passes a release, nothing later passes an acquire, and these two stay in their order.
        """
        with self._lock:
            pass
        with self._lock:
            pass

    def clear(self, worker: int) -> None:
        for column in (
            self.asked,
            self.answered,
            self.reply_size,
            self.abandoned,
            self.permit,
            self.is_awake,
        ):
            column[worker] = 0
        self.at_env[worker] = NO_ENV

    @staticmethod
    def size(workers: int) -> int:
        return workers * (2 * WAKEUP_BYTES + 8 * _WORDS + MAILBOX_BYTES)
