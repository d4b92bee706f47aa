"""The table of everything that `install()` changes in other libraries.

A row is applied as soon as its module has been imported. Until then neither that library nor the
row's module in this package is loaded.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import ModuleType

from .._on_import import when_imported
from .._settings import settings
from ._rows import Row, apply_rows

__all__ = ["TABLE", "protect"]


def _windows() -> bool:
    return sys.platform == "win32"


def _fast_envs() -> bool:
    return settings.fast_envs


def _rescue() -> bool:
    return settings.rescue is not None


_SB3 = "stable_baselines3.common"
_SUBPROC = f"{_SB3}.vec_env.subproc_vec_env"
_ASYNC = "gymnasium.vector.async_vector_env"
_LOADER = "torch.utils.data.dataloader"

TABLE = (
    # Processes
    Row("multiprocess", "", "multiprocess.attach"),
    Row(_SUBPROC, "SubprocVecEnv.__init__", "stock_envs.name_workers"),
    Row(_SUBPROC, "SubprocVecEnv.close", "stock_envs.close_sb3", ("self",)),
    Row(_ASYNC, "AsyncVectorEnv.__init__", "stock_envs.name_workers"),
    Row(_ASYNC, "AsyncVectorEnv._raise_if_errors", "stock_envs.name_failed_envs", ("self", "successes")),
    Row(
        _ASYNC, "AsyncVectorEnv.close_extras", "stock_envs.close_gymnasium", ("self", "timeout", "terminate")
    ),
    Row(_LOADER, "_MultiProcessingDataLoaderIter.__init__", "data_loader.remember"),
    Row(_LOADER, "_MultiProcessingDataLoaderIter._try_get_data", "data_loader.explain"),
    Row("torch.utils.data._utils.signal_handling", "_error_if_any_worker_fails", "data_loader.explain"),
    Row("torch._utils", "ExceptionWrapper.__init__", "data_loader.advise_like_fork"),
    Row(_LOADER, "DataLoader.multiprocessing_context", "data_loader.accept_fork", when=_windows),
    # Long runs
    Row(f"{_SB3}.base_class", "BaseAlgorithm", "rescue.watch_learn", when=_rescue),
    # Files
    Row("torch.serialization", "save", "torch.save", ("obj", "f")),
    Row("torch.jit._serialization", "save", "torch.jit_save", ("m", "f")),
    Row("torch.jit._script", "RecursiveScriptModule.save", "torch.jit_save", ("self", "f")),
    Row(f"{_SB3}.base_class", "BaseAlgorithm.save", "sb3_saves.save_model", ("self", "path")),
    Row(
        f"{_SB3}.off_policy_algorithm",
        "OffPolicyAlgorithm.save_replay_buffer",
        "sb3_saves.save_replay_buffer",
        ("self", "path"),
    ),
    Row(
        f"{_SB3}.vec_env.vec_normalize",
        "VecNormalize.save",
        "sb3_saves.save_normalizer",
        ("self", "save_path"),
    ),
    Row("safetensors", "serialize_file", "safetensors.serialize_file", when=_windows),
    Row("h5py._hl.files", "File.__init__", "h5py.open_file", ("self", "name", "mode"), _windows),
    Row("cv2", "imwrite", "cv2.imwrite", when=_windows),
    Row("cv2", "imread", "cv2.imread", when=_windows),
    Row("cv2", "VideoWriter", "cv2.video_writer", when=_windows),
    Row("imageio_ffmpeg._io", "write_frames", "ffmpeg.imageio_frames", ("path",), _windows),
    Row(
        "moviepy.video.io.ffmpeg_writer",
        "FFMPEG_VideoWriter.__init__",
        "ffmpeg.moviepy_writer",
        ("self", "filename"),
        _windows,
    ),
    Row(
        "moviepy.audio.io.ffmpeg_audiowriter",
        "FFMPEG_AudioWriter.__init__",
        "ffmpeg.moviepy_writer",
        ("self", "filename"),
        _windows,
    ),
    Row("IPython.core.interactiveshell", "", "ipython.share_open", when=_windows),
    Row("joblib.externals.loky.backend.spawn", "get_preparation_data", "loky.preparation_data"),
    Row("loky.backend.spawn", "get_preparation_data", "loky.preparation_data"),
    # Vector envs
    Row(_SUBPROC, "SubprocVecEnv", "fast_envs.sb3", when=_fast_envs),
    Row(_ASYNC, "AsyncVectorEnv", "fast_envs.gymnasium", when=_fast_envs),
)


def protect() -> None:
    """Apply the rows of the libraries that are loaded, and the others when theirs are. Safe to repeat."""
    for name in sorted({row.module for row in TABLE}):
        when_imported(name, _listener(name))


@functools.cache
def _listener(name: str) -> Callable[[ModuleType], None]:
    return functools.partial(apply_rows, TABLE, name)
