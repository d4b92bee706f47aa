"""The table of everything that we change in `multiprocessing`, and in its fork `multiprocess`.

A change does nothing for a process unless `install()` was called or it is one of our own classes.
"""

from __future__ import annotations

import functools
import sys
import threading
from typing import NamedTuple

from .._base import log
from .._base.backend import Backend, get_backend
from .._base.import_hook import when_imported
from .._base.patching import OtherShape, load_change, replace, require

_WINDOWS = sys.platform == "win32"
_lock = threading.RLock()


class Patch(NamedTuple):
    """One change.

    Attributes:
        target: "module.name" or "module.Class.name", inside the package. The module "futures" is
            `concurrent.futures.process`.
        change: "file.function" in this folder. It is given the backend and the target, and returns what
            takes the target's place.
        needs: The private names that the change relies on, as `_patching.require` takes them.
        aliased: Programs import it by name, so the function itself is changed.
    """

    target: str
    change: str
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
                "_start.parent.start",
                ("process._children", "process._dangling", "util.Finalize", "util._afterfork_registry"),
            ),
            Patch(
                "reduction.dump",
                "_start.parent.dump",
                ("context.get_spawning_popen", "reduction.ForkingPickler._extra_reducers"),
            ),
            Patch(
                "process.BaseProcess._bootstrap",
                "_start.child.bootstrap",
                ("spawn.prepare", "reduction.pickle"),
            ),
        ),
    ),
    Group(
        "the start of a dying child",
        "util",
        (Patch("util.spawnv_passfds", "_start.parent.spawnv_passfds"),),
        when=not _WINDOWS,
    ),
    Group(
        "the use of spare processes",
        "popen_spawn_win32",
        (
            Patch(
                "popen_spawn_win32._winapi",
                "_start.parent.winapi",
                ("popen_spawn_win32._winapi.CreateProcess",),
            ),
        ),
        when=_WINDOWS,
    ),
    Group(
        "pickling",
        "reduction",
        (
            Patch(
                "reduction.ForkingPickler.dumps",
                "_patches.pickling.dumps",
                ("reduction.ForkingPickler._copyreg_dispatch_table",),
            ),
        ),
    ),
    Group(
        "a start method that is set twice",
        "context",
        (
            Patch(
                "context.DefaultContext.set_start_method",
                "_patches.start_methods.set_start_method",
                ("context._default_context._actual_context",),
                aliased=True,
            ),
        ),
    ),
    Group(
        "the start methods of Linux",
        "context",
        (Patch("context.BaseContext.get_context", "_patches.start_methods.get_context", aliased=True),),
        when=_WINDOWS,
    ),
    Group(
        "pipes",
        "connection",
        (
            Patch(
                "connection.Pipe",
                "_patches.pipes.pipe",
                (*_PIPE_NEEDS, "connection._ForkingPickler"),
                aliased=True,
            ),
            Patch("connection.wait", "_patches.pipes.wait", aliased=True),
            Patch(
                "reduction.ForkingPickler._extra_reducers",
                "_patches.pipes.reducers",
                ("connection.reduce_pipe_connection" if _WINDOWS else "connection.reduce_connection",),
            ),
        ),
    ),
    Group(
        "waits on more than 63 handles",
        "connection",
        (Patch("connection._exhaustive_wait", "_patches.many_handles.exhaustive_wait"),),
        when=_WINDOWS and sys.version_info < (3, 13),
    ),
    Group(
        "queues",
        "queues",
        (
            Patch(
                "queues.Queue.__init__",
                "_patches.queues.init",
                ("queues.Queue._feed(buffer, notempty, send_bytes, writelock)", "queues.Queue.get:_rlock"),
            ),
            Patch("queues.Queue._feed", "_patches.queues.feed"),
            Patch("queues.Queue._finalize_join", "_patches.queues.finalize_join"),
            Patch("queues.SimpleQueue.__init__", "_patches.queues.init"),
        ),
    ),
    Group(
        "locks, events and barriers",
        "synchronize",
        (
            Patch("synchronize.SemLock._make_methods", "_patches.locks.make_methods"),
            Patch(
                "synchronize.SemLock.__enter__",
                "_patches.locks.enter",
                ("synchronize.SemLock.__enter__:_semlock",),
            ),
            Patch("synchronize.SemLock.__getstate__", "_patches.locks.getstate"),
            Patch("synchronize.SemLock.__setstate__", "_patches.locks.setstate"),
        ),
        when=sys.platform != "darwin",  # There a wait with a timeout polls, which would slow every handover.
    ),
    Group(
        "Pool",
        "pool",
        (
            Patch(
                "pool.Pool._repopulate_pool",
                "_patches.pool.repopulate",
                (
                    "pool.Pool._setup_queues:_quick_get",
                    "pool.Pool._get_sentinels:_change_notifier",
                    "pool.MapResult._set:_number_left",
                    "pool.IMapIterator._set_length",
                ),
            ),
            Patch(
                "pool.Pool._repopulate_pool_static",
                "_patches.pool.repopulate_static",
                (
                    "pool.Pool._repopulate_pool_static(ctx, Process, processes, pool, inqueue)",
                    "pool.worker(inqueue, outqueue, initializer)",
                ),
            ),
            Patch(
                "pool.Pool._help_stuff_finish",
                "_patches.pool.help_stuff_finish",
                ("pool.Pool._help_stuff_finish(inqueue, task_handler, size)",),
            ),
            *(
                Patch(f"pool.Pool.{each}", "_start.supplier.submit", ("pool.Pool.__init__:_pool",))
                for each in ("apply_async", "_map_async", "imap", "imap_unordered")
            ),
            Patch("pool.ApplyResult.wait", "_patches.pool.wait", ("pool.ApplyResult.wait:_event",)),
            Patch("pool.ApplyResult.ready", "_patches.pool.ready"),
            Patch("pool.ApplyResult.get", "_patches.pool.get", ("pool.ApplyResult.get:_value",)),
            Patch(
                "pool.IMapIterator.next",
                "_patches.pool.next",
                tuple(f"pool.IMapIterator.next:{each}" for each in ("_cond", "_items", "_index", "_length")),
            ),
            Patch("pool.IMapIterator.__next__", "_patches.pool.next"),
        ),
    ),
    Group(
        "Manager",
        "managers",
        (
            Patch("managers.BaseProxy.__reduce__", "_patches.managers.reduce"),
            Patch("managers.BaseProxy._callmethod", "_patches.managers.call_method"),
        ),
    ),
    Group(
        "executors",
        "futures",
        (
            Patch("futures.BrokenProcessPool.__init__", "_patches.executors.init"),
            Patch(
                "futures.ProcessPoolExecutor.submit",
                "_start.supplier.submit",
                ("futures.ProcessPoolExecutor.__init__:_processes",),
            ),
            Patch(
                "futures._process_worker",
                "_patches.executors.worker",
                ("futures._process_worker(call_queue, result_queue, initializer)",),
            ),
        ),
    ),
)


def attach(name: str) -> Backend:
    """Protect "multiprocessing" or "multiprocess". Safe to repeat."""
    backend = get_backend(name)
    with _lock:
        if backend.attach is None:
            backend.attach = attach
            if _apply(backend, TABLE[0]):
                for group in TABLE[1:]:
                    if group.when:
                        action = functools.partial(_apply, backend, group)
                        when_imported(backend.full_name(group.module), action)
    return backend


def _apply(backend: Backend, group: Group, module: object = None) -> bool:
    try:
        require(backend.modules, (each for patch in group.patches for each in (patch.target, *patch.needs)))
    except OtherShape as error:
        log.warn(
            f"winsafe_mp does not know this version of {backend.name} ({error}), "
            f"so it leaves {group.protects} unprotected. Upgrade winsafe_mp.",
            RuntimeWarning,
        )
        return False
    for patch in group.patches:
        change = functools.partial(load_change(patch.change), backend)
        replace(backend.modules, patch.target, change, aliased=patch.aliased)
    return True
