"""What this process remembers about files. Each call of `open` reads it, so it imports little."""

import os
from collections import deque
from typing import Any

# By the functions on the stack: the waits of deletions that have failed there. See `clean_up`.
clean_ups: dict[object, Any] = {}
still_held: set[str] = set()  # Droppable files whose last change was dropped.
deleted: deque[Any] = deque(maxlen=4096)  # The latest files that this process has deleted.
unemptied: dict[int, Any] = {}  # By the id of an open file that still has its old content. See `unemptied`.
with_kept_rows: set[str] = set()  # Files whose appends this process has kept beside them. See `kept_rows`.
KEPT_ROWS = ".unsaved-rows"  # Added to the name of such a file.


def mark_free(path: str | None) -> None:
    """Note a write that worked, so that the next hold of a droppable file is waited for again."""
    if path and still_held:
        still_held.discard(os.path.abspath(path))
