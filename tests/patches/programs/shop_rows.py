"""Add rows for a made-up library to the table."""

import sys
import types

from winsafe_mp._patches import table
from winsafe_mp._patches.engine import Patch

loaded = []


def mark(stock):
    loaded.append(stock.__name__)
    return lambda *args, **kwargs: ["ours", stock(*args, **kwargs)]


changes = sys.modules["winsafe_mp.changes"] = types.ModuleType("changes")
changes.mark = changes.again = mark
table.OTHERS += (
    Patch("shop.disk", "save", "changes.mark", "(_, f)", aliased=True),
    Patch("shop.disk", "hypot", "changes.mark", aliased=True),
    Patch("shop.disk", "Model.save", "changes.mark", "(self, path)"),
    Patch("shop.disk", "Model.save", "changes.again", option="fast_envs"),
    Patch("shop.disk", "Model.load", "changes.mark", late=True),
    Patch("shop.disk", "gone", "changes.mark"),
    Patch("shop.disk", "save", "changes.again", "(f, obj)"),
)
