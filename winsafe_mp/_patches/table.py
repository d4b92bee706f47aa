"""The table of every change that this package makes to the standard library and to other libraries.

Until a row's module has been imported, neither that module nor the row's change is loaded.
"""

from __future__ import annotations

import sys
from typing import Any

from .._files.writers import DUMPS, WRITERS
from .engine import Patch

_WINDOWS = sys.platform == "win32"


def _rows(*rows: Patch, **alike: Any) -> tuple[Patch, ...]:
    return tuple(row._replace(**alike) for row in rows)


_PIPE_NEEDS = (
    "PipeConnection._get_more_data; PipeConnection._got_empty_message; reduce_pipe_connection"
    if _WINDOWS
    else "Connection._send_bytes(self, buf); Connection._recv_bytes(self, maxsize); reduce_connection"
)
_FUTURES = "concurrent.futures.process"

# "{}" stands for multiprocessing and for multiprocess. Each change is given that `Backend` first. These rows
# are also applied without `install()`, for our own classes, and then leave all other processes alone.
# fmt: off
PROCESSES = (
    *_rows(
        Patch("{}.process", "BaseProcess.start", "_start.parent.start", ": _popen _sentinel", late=True),
        Patch("{}.process", "BaseProcess._bootstrap", "_start.child.bootstrap", ": _shutdown", late=True),
        Patch("{}.process", "", "", "_children; _dangling; _current_process._config; ORIGINAL_DIR"),
        Patch("{}.reduction", "dump", "_start.parent.dump", "pickle; ForkingPickler._extra_reducers", late=True),
        Patch("{}.context", "", "", "get_spawning_popen; _concrete_contexts; Process._start_method; _default_context._default_context"),
        Patch("{}.spawn", "", "", "prepare; _main: _inheriting"),
        Patch("{}.util", "", "", "Finalize; _afterfork_registry; _args_from_interpreter_flags"),
        Patch("threading", "", "", "_active; _shutdown; _DummyThread; Thread.run: _target _args"),
        Patch("atexit", "", "", "_clear; _run_exitfuncs"),
        Patch("sys", "", "", "_current_frames; _current_exceptions"),
        protects="processes",
    ),
    Patch("logging", "", "_base.forks.go_first", when=not _WINDOWS),
    *_rows(
        Patch("{}.util", "spawnv_passfds", "_start.creation.spawnv_passfds", when=not _WINDOWS, late=True),
        protects="the start of a dying child",
    ),
    *_rows(
        Patch("{}.popen_spawn_win32", "_winapi", "_start.creation.winapi", "_winapi.CreateProcess", when=_WINDOWS),
        protects="the use of spare processes",
    ),
    *_rows(
        Patch("{}.popen_forkserver", "Popen", "", "Popen._launch: _fds"),
        Patch("{}.forkserver", "", "", "_forkserver._inherited_fds; _forkserver._preload_modules; read_signed"),
        Patch("{}.resource_tracker", "", "", "_resource_tracker._fd"),
        protects="the fork server of vector envs", when=sys.platform == "linux",
    ),
    *_rows(
        Patch("{}.reduction", "ForkingPickler.dumps", "_patches.pickling.dumps", "ForkingPickler._copyreg_dispatch_table"),
        protects="pickling",
    ),
    *_rows(
        Patch("{}.context", "DefaultContext.set_start_method", "_patches.start_methods.set_start_method", ": _actual_context"),
        Patch("{}.context", "BaseContext.get_context", "_patches.start_methods.get_context", when=_WINDOWS),
        protects="start methods", aliased=True,
    ),
    *_rows(
        Patch("{}.connection", "Pipe", "_patches.pipes.pipe", _PIPE_NEEDS, aliased=True),
        Patch("{}.connection", "wait", "_patches.pipes.wait", "_ForkingPickler", aliased=True),
        Patch("{}.connection", "", "", "_ConnectionBase.__init__: _handle _readable _writable"),
        Patch("{}.reduction", "ForkingPickler._extra_reducers", "_patches.pipes.reducers"),
        protects="pipes",
    ),
    *_rows(
        Patch("{}.connection", "_exhaustive_wait", "_patches.many_handles.exhaustive_wait", late=lambda handles, timeout: len(handles) > 63),
        protects="waits on more than 63 handles", when=_WINDOWS and sys.version_info < (3, 13),
    ),
    *_rows(
        Patch("{}.queues", "Queue.__init__", "_patches.queues.init", ": _reader _writer _rlock _wlock _sem"),
        Patch("{}.queues", "Queue._feed", "_patches.queues.feed", "(buffer, notempty, send_bytes, writelock)"),
        Patch("{}.queues", "Queue._finalize_join", "_patches.queues.finalize_join"),
        Patch("{}.queues", "SimpleQueue.__init__", "_patches.queues.init"),
        Patch("{}.queues", "Queue._start_thread", "", ": _buffer _notempty _thread _close _jointhread _joincancelled"),
        Patch("{}.queues", "JoinableQueue.put", "", ": _closed _cond _unfinished_tasks; JoinableQueue.join: _is_zero"),
        protects="queues",
    ),
    *_rows(
        Patch("{}.synchronize", "SemLock._make_methods", "_patches.locks.make_methods"),
        Patch("{}.synchronize", "SemLock.__enter__", "_patches.locks.enter", ": _semlock"),
        Patch("{}.synchronize", "SemLock.__getstate__", "_patches.locks.getstate"),
        Patch("{}.synchronize", "SemLock.__setstate__", "_patches.locks.setstate"),
        # On macOS a wait with a timeout polls, which would slow every handover of a lock.
        protects="locks, events and barriers", when=sys.platform != "darwin",
    ),
    *_rows(
        Patch("{}.pool", "Pool._repopulate_pool", "_patches.pool.repopulate", ": _ctx _processes _pool _inqueue _outqueue"),
        Patch("{}.pool", "Pool._repopulate_pool_static", "_patches.pool.repopulate_static", "(ctx, Process, processes, pool, inqueue)"),
        Patch("{}.pool", "Pool._help_stuff_finish", "_patches.pool.help_stuff_finish", "(inqueue, task_handler, size)"),
        Patch("{}.pool", "", "", "worker(inqueue, outqueue, initializer); Pool._setup_queues: _quick_put _quick_get"),
        Patch("{}.pool", "", "", "Pool._get_sentinels: _change_notifier; MapResult._set: _number_left _cache"),
        Patch("{}.pool", "Pool.apply_async", "_patches.tasks.submit"),
        Patch("{}.pool", "Pool._map_async", "_patches.tasks.submit"),
        Patch("{}.pool", "Pool._map_async", "_patches.pool.map_async", "(_, func, iterable, mapper, chunksize): _check_running"),
        Patch("{}.pool", "Pool.imap", "_patches.tasks.submit"),
        Patch("{}.pool", "Pool.imap_unordered", "_patches.tasks.submit"),
        Patch("{}.pool", "ApplyResult.wait", "_patches.pool_results.wait", ": _event; ApplyResult.__init__: _job _pool"),
        Patch("{}.pool", "ApplyResult.ready", "_patches.pool_results.ready"),
        Patch("{}.pool", "ApplyResult.get", "_patches.pool_results.get", ": _value"),
        Patch("{}.pool", "IMapIterator.next", "_patches.pool_results.next", ": _cond _items _index _length"),
        Patch("{}.pool", "IMapIterator.__next__", "_patches.pool_results.next", "IMapIterator._set_length"),
        protects="Pool", late=True,
    ),
    *_rows(
        Patch("{}.managers", "BaseProxy.__reduce__", "_patches.managers.reduce"),
        Patch("{}.managers", "BaseProxy._callmethod", "_patches.managers.call_method", "BaseManager._run_server; BaseProxy.__init__: _token"),
        protects="Manager", late=True,
    ),
    *_rows(
        Patch(_FUTURES, "BrokenProcessPool.__init__", "_patches.executors.init"),
        Patch(_FUTURES, "ProcessPoolExecutor.submit", "_patches.tasks.submit", "ProcessPoolExecutor.__init__: _processes", late=True),
        Patch(_FUTURES, "", "", "_base.Future.__init__: _condition"),
        Patch(_FUTURES, "_process_worker", "_patches.executors.worker", "(call_queue, result_queue, initializer); _process_chunk"),
        protects="executors",
    ),
)

_OPENING = (
    Patch("io", "open", "_patches.opening.open_file", protects="open"),
    Patch("builtins", "open", "_patches.opening.open_file", protects="open"),
    # These keep references of their own.
    Patch("bz2", "_builtin_open", "_patches.opening.open_file", when=_WINDOWS),
    Patch("tarfile", "bltn_open", "_patches.opening.open_file", when=_WINDOWS),
    Patch("numpy.lib._datasource", "_file_openers._file_openers", "_patches.opening.share_with_numpy", when=_WINDOWS),
    Patch("pathlib", "_NormalAccessor.open", "_patches.opening.open_file", when=sys.version_info < (3, 11)),
    *(Patch(each.module, each.name, "_patches.opening.dump", given=(each,)) for each in DUMPS),
)

_FILES = (
    *_rows(
        Patch("os", "open", "_patches.files.open_descriptor"),
        Patch("os", "replace", "_patches.files.rename"),
        Patch("os", "rename", "_patches.files.rename"),
        Patch("os", "remove", "_patches.files.remove"),
        Patch("os", "unlink", "_patches.files.remove"),
        Patch("os", "mkdir", "_patches.files.make_folder"),
        Patch("os", "rmdir", "_patches.files.remove_folder"),
        Patch("_winapi", "OpenFileMapping", "_patches.files.attach_to_block"),  # For `SharedMemory`.
        Patch("_winapi", "CopyFile2", "_patches.files.copy", when=sys.version_info >= (3, 12)),  # For `shutil`.
        protects="files",
    ),
    *_rows(
        Patch("pathlib", "_NormalAccessor.replace", "_patches.files.rename"),
        Patch("pathlib", "_NormalAccessor.rename", "_patches.files.rename"),
        Patch("pathlib", "_NormalAccessor.unlink", "_patches.files.remove"),
        Patch("pathlib", "_NormalAccessor.mkdir", "_patches.files.make_folder"),
        Patch("pathlib", "_NormalAccessor.rmdir", "_patches.files.remove_folder"),
        protects="pathlib", when=sys.version_info < (3, 11),  # That version keeps references of its own.
    ),
    *_rows(
        Patch("shutil", "rmtree", "_patches.files.one_deadline"),
        Patch("shutil", "copytree", "_patches.files.one_deadline"),
        Patch("shutil", "move", "_patches.files.one_deadline"),
        protects="the time limit of shutil", aliased=True,
    ),
    Patch("os", "system", "_patches.shell.system", protects="advice", late=True),
    Patch("cv2", "imread", "_patches.libraries.imread", aliased=True, late=True),
    Patch("IPython.core.interactiveshell", "", "_patches.libraries.share_open", "io_open"),
)

_SUBPROC = "stable_baselines3.common.vec_env.subproc_vec_env"
_ASYNC = "gymnasium.vector.async_vector_env"
_LOADER = "torch.utils.data.dataloader"

_WORKERS_OF_LIBRARIES = _rows(
    Patch(_SUBPROC, "SubprocVecEnv.__init__", "_patches.stock_envs.name_workers"),
    Patch(_SUBPROC, "SubprocVecEnv.close", "_patches.stock_envs.close_sb3", "(self)"),
    Patch(_ASYNC, "AsyncVectorEnv.__init__", "_patches.stock_envs.name_workers", "AsyncState.DEFAULT; : _state"),
    Patch(_ASYNC, "AsyncVectorEnv._raise_if_errors", "_patches.stock_envs.name_failed_envs", "(self, successes)"),
    Patch(_ASYNC, "AsyncVectorEnv.close_extras", "_patches.stock_envs.close_gymnasium", "(self, timeout, terminate)"),
    Patch(_LOADER, "_MultiProcessingDataLoaderIter.__init__", "_patches.data_loader.remember", ": _workers"),
    Patch(_LOADER, "_MultiProcessingDataLoaderIter._try_get_data", "_patches.data_loader.add_cause_of_death"),
    Patch("torch.utils.data._utils.signal_handling", "_error_if_any_worker_fails", "_patches.data_loader.add_cause_of_death"),
    Patch("torch._utils", "ExceptionWrapper.__init__", "_patches.data_loader.advise_like_fork", ": exc_msg"),
    Patch("joblib.externals.loky.backend.spawn", "get_preparation_data", "_patches.loky.preparation_data", aliased=True),
    Patch("loky.backend.spawn", "get_preparation_data", "_patches.loky.preparation_data", aliased=True),
    late=True,
)

_LIKE_LINUX = _rows(
    Patch("os", "", "_unix.provide"),
    Patch("io", "open", "_unix.text.open_as_utf8"),
    Patch("io", "text_encoding", "_unix.text.text_encoding"),
    Patch("signal", "signal", "_unix.signals.set_handler", aliased=True),
    Patch("signal", "getsignal", "_unix.signals.get_handler", aliased=True),
    Patch("signal", "raise_signal", "_unix.signals.raise_signal", aliased=True),
    Patch("signal", "Signals", "_unix.signals.add_members", "Signals._missing_"),
    Patch("os", "kill", "_unix.signals.kill", aliased=True),
    Patch("time", "sleep", "_unix.signals.sleep", aliased=True),
    Patch("subprocess", "Popen.send_signal", "_unix.signals.send_signal"),
    *(Patch(each, "Popen.terminate", "_unix.signals.terminate") for each in ("subprocess", "multiprocessing.popen_spawn_win32", "multiprocess.popen_spawn_win32")),
    *(Patch(f"{each}.connection", "PipeConnection._recv_bytes", "_unix.waits.read_when_ready") for each in ("multiprocessing", "multiprocess")),
    Patch("subprocess", "Popen.__init__", "_unix.programs.start_program", "Popen._execute_child: _handle"),
    Patch("_winapi", "CreateProcess", "_unix.programs.create_process"),
    Patch("os", "system", "_unix.programs.system"),
    Patch("os", "rename", "_unix.files.rename"),
    Patch("glob", "iglob", "_unix.files.iglob", aliased=True),
    Patch("tempfile", "NamedTemporaryFile", "_unix.files.named_temporary_file", "_TemporaryFileWrapper.close: _closer", aliased=True),
    Patch("numpy.random", "", "_unix.numbers.widen_randint", "mtrand._rand; RandomState.randint"),
    Patch("select", "select", "_unix.pipes.select", aliased=True),
    Patch("pathlib", "PosixPath", "_unix.text.make_windows_paths"),
    Patch("psutil", "Process.send_signal", "_unix.signals.send_signal"),
    Patch("psutil", "Process.terminate", "_unix.signals.terminate"),
    Patch("psutil", "Process.nice", "_unix.scheduling.psutil_nice"),
    option="like_linux",
)

OTHERS = (
    *_OPENING,
    *(_FILES + _LIKE_LINUX if _WINDOWS else ()),
    *(
        Patch(
            each.module, each.name, f"_patches.libraries.{each.protection}", f"({'_, ' * each.position}{each.keyword})",
            when=_WINDOWS or each.everywhere, aliased="." not in each.name, late=True, given=(each,),
        )
        for each in WRITERS
        if each.protection
    ),
    *_WORKERS_OF_LIBRARIES,
    Patch(_LOADER, "DataLoader.multiprocessing_context", "_patches.start_methods.accept_fork", when=_WINDOWS),
    Patch("os", "kill", "_patches.kills.kill", protects="the program's own kills", late=True),
    Patch("os", "killpg", "_patches.kills.kill", protects="the program's own kills", when=not _WINDOWS, late=True),
    Patch("psutil", "_psplatform.cext.proc_kill", "_patches.kills.kill", when=_WINDOWS, late=True),
    Patch("multiprocess", "", "_patches.protect_multiprocess"),
    Patch("multiprocessing.util", "", "_patches.uncaught.advise_at_exit"),
    Patch("threading", "excepthook", "_patches.uncaught.advise_in_thread", when=_WINDOWS),
    Patch("os", "", "_patches.uncaught.leave_ctrl_c_to_python", when=_WINDOWS),
    Patch("stable_baselines3.common.base_class", "BaseAlgorithm", "_long_runs.sb3_models.watch_learn",
          "BaseAlgorithm.learn; BaseAlgorithm.save; BaseAlgorithm.get_vec_normalize_env", option="rescue"),
    Patch("torch.optim.optimizer", "", "_long_runs.torch_state.watch_steps",
          "register_optimizer_step_pre_hook; register_optimizer_step_post_hook", option="rescue"),
    Patch("sys", "exit", "_long_runs.rescue.note_exit", option="rescue", late=True),
    Patch(_SUBPROC, "SubprocVecEnv", "_vector.fast_envs.sb3", option="fast_envs"),
    Patch(_ASYNC, "AsyncVectorEnv", "_vector.fast_envs.gymnasium", option="fast_envs"),
)
# fmt: on
