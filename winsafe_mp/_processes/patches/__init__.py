"""The table of everything that we change in `multiprocessing`, and in its fork `multiprocess`.

A change does nothing for a process unless `install()` was called or it is one of our own classes.
"""

from __future__ import annotations

import sys
from typing import NamedTuple

__all__ = ["TABLE", "Group", "Patch"]

_WINDOWS = sys.platform == "win32"


class Patch(NamedTuple):
    """One change.

    Attributes:
        target: "module.name" or "module.Class.name", inside the package.
        replacement: "file.function" in this folder. It is given the backend and the target, and returns
            what takes the target's place. For a static or class method, both are the plain function.
        needs: The private names that the replacement relies on, spelled as `target` is. "name(a, b)" is
            a function whose parameters begin so, and "name:a" one whose code mentions the attribute `a`.
        aliased: Programs import it by name, so the function itself is changed.
    """

    target: str
    replacement: str
    needs: tuple[str, ...] = ()
    aliased: bool = False


class Group(NamedTuple):
    """Patches that work only together. If a need of one is not met, all are left out, with a warning.

    Attributes:
        protects: What the warning says is unprotected.
        module: They are applied when this has been imported.
    """

    protects: str
    module: str
    patches: tuple[Patch, ...]
    when: bool = True


_PIPE_NEEDS = (
    ("connection.PipeConnection._get_more_data", "connection.PipeConnection._got_empty_message")
    if _WINDOWS
    else ("connection.Connection._send_bytes(self, buf)", "connection.Connection._recv_bytes(self, maxsize)")
)

# The first group is the base of all the others.
TABLE = (
    Group(
        "processes",
        "process",
        (
            Patch(
                "process.BaseProcess.start",
                "launch.start",
                ("process._children", "process._dangling", "util.Finalize", "util.is_exiting"),
            ),
            Patch(
                "reduction.dump",
                "launch.dump",
                ("context.get_spawning_popen", "reduction.ForkingPickler._extra_reducers"),
            ),
            Patch("process.BaseProcess._bootstrap", "child.bootstrap", ("spawn.prepare", "reduction.pickle")),
        ),
    ),
    Group(
        "the start of a dying child",
        "util",
        (Patch("util.spawnv_passfds", "delivery.spawnv_passfds"),),
        when=not _WINDOWS,
    ),
    Group("pickling", "reduction", (Patch("reduction.ForkingPickler.dumps", "pickling.dumps"),)),
    Group(
        "pipes",
        "connection",
        (
            Patch(
                "connection.Pipe",
                "connection.pipe",
                (*_PIPE_NEEDS, "connection._ForkingPickler"),
                aliased=True,
            ),
            Patch("connection.wait", "connection.wait", aliased=True),
            Patch(
                "reduction.ForkingPickler._extra_reducers",
                "connection.reducers",
                ("connection.reduce_pipe_connection" if _WINDOWS else "connection.reduce_connection",),
            ),
        ),
    ),
    Group(
        "waits on more than 63 handles",
        "connection",
        (Patch("connection._exhaustive_wait", "many_handles.exhaustive_wait"),),
        when=_WINDOWS and sys.version_info < (3, 13),
    ),
)
