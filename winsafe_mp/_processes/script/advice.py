"""Name `like_fork` when a spawned worker misses a global that the script sets under its guard."""

from __future__ import annotations

import re

from ..._settings import settings
from .guard import script_text

__all__ = ["like_fork_advice"]


def like_fork_advice(error: str) -> str:
    """Return the advice for the text of a worker's `NameError`, or nothing if it has another cause."""
    missing, text = re.findall(r"name '(\w+)' is not defined", error), script_text()
    if not missing or not text or settings.like_fork or "--like-fork" in error:
        return ""
    from .source import parse

    if missing[-1] not in parse(text).bound_under_guard:
        return ""
    return (
        f"Your script sets {missing[-1]} under its main guard, or in a function, and a spawned worker runs "
        "neither. To start every worker with the parent's globals, as a fork does, use "
        "winsafe_mp.install(like_fork=True) or `winsafe-mp run --like-fork`."
    )
