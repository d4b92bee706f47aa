"""The table of everything that `install()` changes in other libraries.

A row is applied as soon as its module has been imported. Until then neither that library nor the
row's module in this package is loaded.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple

from .._base import log
from .._base.import_hook import when_imported
from .._base.patching import OtherShape, find, load_change, replace, require
from .._base.settings import settings


class Row(NamedTuple):
    """One change to another library.

    Attributes:
        module: The module that defines the target.
        target: A function, a class or "Class.method" in it. Empty for the module itself.
        change: "file.function" in this package. It is given the target, and returns what takes its
            place, or None if it has changed the target itself.
        takes: The names of the target's first parameters, where the change relies on them.
        when: Whether this platform needs it.
        option: The option of `install()` that asks for it, if it is not for everyone.
    """

    module: str
    target: str
    change: str
    takes: tuple[str, ...] = ()
    when: bool = True
    option: str = ""


_WINDOWS = sys.platform == "win32"
_SB3 = "stable_baselines3.common"
_SUBPROC = f"{_SB3}.vec_env.subproc_vec_env"
_ASYNC = "gymnasium.vector.async_vector_env"
_LOADER = "torch.utils.data.dataloader"

TABLE = (
    # Processes
    Row("multiprocess", "", "_patches.data_loader.attach"),
    Row(_SUBPROC, "SubprocVecEnv.__init__", "_patches.stock_envs.name_workers"),
    Row(_SUBPROC, "SubprocVecEnv.close", "_patches.stock_envs.close_sb3", ("self",)),
    Row(_ASYNC, "AsyncVectorEnv.__init__", "_patches.stock_envs.name_workers"),
    Row(
        _ASYNC,
        "AsyncVectorEnv._raise_if_errors",
        "_patches.stock_envs.name_failed_envs",
        ("self", "successes"),
    ),
    Row(
        _ASYNC,
        "AsyncVectorEnv.close_extras",
        "_patches.stock_envs.close_gymnasium",
        ("self", "timeout", "terminate"),
    ),
    Row(_LOADER, "_MultiProcessingDataLoaderIter.__init__", "_patches.data_loader.remember"),
    Row(_LOADER, "_MultiProcessingDataLoaderIter._try_get_data", "_patches.data_loader.add_cause_of_death"),
    Row(
        "torch.utils.data._utils.signal_handling",
        "_error_if_any_worker_fails",
        "_patches.data_loader.add_cause_of_death",
    ),
    Row("torch._utils", "ExceptionWrapper.__init__", "_patches.data_loader.advise_like_fork"),
    Row(_LOADER, "DataLoader.multiprocessing_context", "_patches.data_loader.accept_fork", when=_WINDOWS),
    # Long runs
    Row(f"{_SB3}.base_class", "BaseAlgorithm", "_long_runs.rescue.watch_learn", option="rescue"),
    # Files
    Row("torch.serialization", "save", "_patches.savers.save", ("obj", "f")),
    Row("torch.jit._serialization", "save", "_patches.savers.jit_save", ("m", "f")),
    Row("torch.jit._script", "RecursiveScriptModule.save", "_patches.savers.jit_save", ("self", "f")),
    Row(f"{_SB3}.base_class", "BaseAlgorithm.save", "_patches.savers.save_model", ("self", "path")),
    Row(
        f"{_SB3}.off_policy_algorithm",
        "OffPolicyAlgorithm.save_replay_buffer",
        "_patches.savers.save_replay_buffer",
        ("self", "path"),
    ),
    Row(
        f"{_SB3}.vec_env.vec_normalize",
        "VecNormalize.save",
        "_patches.savers.save_normalizer",
        ("self", "save_path"),
    ),
    Row("safetensors", "serialize_file", "_patches.savers.serialize_file", when=_WINDOWS),
    Row("h5py._hl.files", "File.__init__", "_patches.openers.open_file", ("self", "name", "mode"), _WINDOWS),
    Row("cv2", "imwrite", "_patches.openers.imwrite", when=_WINDOWS),
    Row("cv2", "imread", "_patches.openers.imread", when=_WINDOWS),
    Row("cv2", "VideoWriter.__init__", "_patches.openers.open_video", when=_WINDOWS),
    Row("cv2", "VideoWriter.open", "_patches.openers.open_video", when=_WINDOWS),
    Row("imageio_ffmpeg._io", "write_frames", "_patches.openers.imageio_frames", ("path",), _WINDOWS),
    Row(
        "moviepy.video.io.ffmpeg_writer",
        "FFMPEG_VideoWriter.__init__",
        "_patches.openers.moviepy_writer",
        ("self", "filename"),
        _WINDOWS,
    ),
    Row(
        "moviepy.audio.io.ffmpeg_audiowriter",
        "FFMPEG_AudioWriter.__init__",
        "_patches.openers.moviepy_writer",
        ("self", "filename"),
        _WINDOWS,
    ),
    Row("IPython.core.interactiveshell", "", "_patches.openers.share_open", when=_WINDOWS),
    Row("joblib.externals.loky.backend.spawn", "get_preparation_data", "_patches.loky.preparation_data"),
    Row("loky.backend.spawn", "get_preparation_data", "_patches.loky.preparation_data"),
    # Vector envs
    Row(_SUBPROC, "SubprocVecEnv", "_vector.fast_envs.sb3", option="fast_envs"),
    Row(_ASYNC, "AsyncVectorEnv", "_vector.fast_envs.gymnasium", option="fast_envs"),
)


# For each row, the objects that already carry its change. A reload makes new ones, or leaves the old.
_changed: dict[Row, list[object]] = {}


def protect() -> None:
    """Apply the rows of the libraries that are loaded, and the others when theirs are. Safe to repeat."""
    for name in sorted({row.module for row in TABLE}):
        when_imported(name, _listener(name))


@functools.cache
def _listener(name: str) -> Callable[[ModuleType], None]:
    return functools.partial(_apply_rows, name)


def _apply_rows(name: str, module: ModuleType) -> None:
    for row in TABLE:
        if row.module == name and row.when and (not row.option or getattr(settings, row.option)):
            try:
                _apply(row, module)
            except (AttributeError, ImportError, OtherShape) as error:
                what = f"{row.module}.{row.target}".rstrip(".")
                problem = f"skipped {what}: winsafe_mp does not know this version of it ({error})"
                if row.option:
                    log.tell_once(f"{row.option} is off, because it {problem}")
                else:
                    log.warning(problem)


def _apply(row: Row, module: ModuleType) -> None:
    stock, changed = find(module, row.target), _changed.setdefault(row, [])
    if not any(stock is each for each in changed):
        require(module, [f"{row.target}({', '.join(row.takes)})"])
        change = load_change(row.change)
        ours = replace(module, row.target, change, aliased="." not in row.target)
        for others in _changed.values():  # Ours calls the stock one, so it carries the earlier changes too.
            if others is changed or any(stock is each for each in others):
                others.append(ours)
