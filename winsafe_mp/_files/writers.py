"""The table of the functions of other libraries that write a file whose path they are given.

`install()` protects them, `atomic()` finds their path, a worker's import diverts them, and `patch` knows them.
"""

import os
from collections.abc import Callable
from typing import Any, NamedTuple


class Writer(NamedTuple):
    """One function or method.

    Attributes:
        module: The module that defines it.
        position: Of the path among its arguments. A method's object is at 0.
        keyword: The path's keyword.
        protection: The function of `_patches.libraries` that `install()` wraps it in, if it needs one.
        everywhere: It needs that on every platform, and not only on Windows.
        native: It opens its file in native code, or with an `open` that it has stored. So a worker's import
            must give it a scratch file's path.
        whole: One call makes the file anew, unless its `mode` or `append` says otherwise.
        updates: It may read what the file holds already.
        any_suffix: It makes one file, in the same format whatever the suffix.
        saves_to: Gives the file that it makes of a path.
        image: It saves one picture, which may be only a preview.
        public: The name by which programs call it, if that is not "module.name".
    """

    module: str
    name: str
    position: int
    keyword: str
    protection: str = ""
    everywhere: bool = False
    native: bool = False
    whole: bool = True
    updates: bool = False
    any_suffix: bool = False
    saves_to: Callable[[str], str] = str
    image: bool = False
    public: str = ""

    def path_in(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return args[self.position] if len(args) > self.position else kwargs.get(self.keyword)

    def call_with(self, path: object, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Make the call, with `path` in place of the one that it has."""
        if len(args) > self.position:
            return function(*args[: self.position], path, *args[self.position + 1 :], **kwargs)
        return function(*args, **(kwargs | {self.keyword: path} if self.keyword in kwargs else kwargs))


def _with_suffix(suffix: str) -> Callable[[str], str]:
    return lambda path: path if path.endswith(suffix) else path + suffix


def _as_sb3(suffix: str) -> Callable[[str], str]:
    def saves_to(path: str) -> str:
        from pathlib import Path

        Path(path).parent.mkdir(parents=True, exist_ok=True)  # As SB3 would, and a stage needs the folder.
        return path if Path(path).suffix else f"{Path(path)}{suffix}"

    return saves_to


_SB3 = "stable_baselines3.common"

# fmt: off
WRITERS = (
    Writer("torch.serialization", "save", 1, "f", "staged", everywhere=True, native=True, any_suffix=True, public="torch.save"),
    Writer("torch.jit._serialization", "save", 1, "f", "staged", everywhere=True, native=True, any_suffix=True, public="torch.jit.save"),
    Writer("torch.jit._script", "RecursiveScriptModule.save", 1, "f", "staged", everywhere=True),
    Writer(f"{_SB3}.base_class", "BaseAlgorithm.save", 1, "path", "staged", everywhere=True, any_suffix=True, saves_to=_as_sb3(".zip")),
    Writer(f"{_SB3}.off_policy_algorithm", "OffPolicyAlgorithm.save_replay_buffer", 1, "path", "staged", everywhere=True, any_suffix=True, saves_to=_as_sb3(".pkl")),
    Writer(f"{_SB3}.vec_env.vec_normalize", "VecNormalize.save", 1, "save_path", "staged", everywhere=True, any_suffix=True),
    Writer("safetensors", "serialize_file", 1, "filename", "staged", everywhere=True, native=True),
    Writer("numpy", "save", 0, "file", "staged_array", everywhere=True, saves_to=_with_suffix(".npy")),
    Writer("numpy", "savez", 0, "file", "staged", everywhere=True, saves_to=_with_suffix(".npz")),
    Writer("numpy", "savez_compressed", 0, "file", "staged", everywhere=True, saves_to=_with_suffix(".npz")),
    Writer("joblib.numpy_pickle", "dump", 1, "filename", "staged", everywhere=True, public="joblib.dump"),
    Writer("pandas.io.pickle", "to_pickle", 1, "filepath_or_buffer", "staged", everywhere=True, saves_to=os.path.expanduser, public="pandas.to_pickle"),
    Writer("h5py._hl.files", "File.__init__", 1, "name", "open_hdf5", native=True, whole=False, updates=True),
    Writer("sqlite3", "connect", 0, "database", "open_database", native=True, whole=False, updates=True),
    Writer("cv2", "imwrite", 0, "filename", "imwrite", native=True, image=True),
    # Patched in place, not by a subclass: OpenCV frees a subclass's instances wrongly, and crashes.
    Writer("cv2", "VideoWriter.__init__", 1, "filename", "wait_first", native=True, whole=False, public="cv2.VideoWriter"),
    Writer("cv2", "VideoWriter.open", 1, "filename", "wait_first", whole=False),
    Writer("imageio_ffmpeg._io", "write_frames", 0, "path", "wait_first", whole=False),
    Writer("moviepy.video.io.ffmpeg_writer", "FFMPEG_VideoWriter.__init__", 1, "filename", "wait_first", whole=False),
    Writer("moviepy.audio.io.ffmpeg_audiowriter", "FFMPEG_AudioWriter.__init__", 1, "filename", "wait_first", whole=False),
    # These open their files with `open()`, which waits.
    Writer("imageio", "imwrite", 0, "uri", image=True),
    Writer("imageio", "mimsave", 0, "uri"),
    Writer("matplotlib.figure", "Figure.savefig", 1, "fname"),
    Writer("matplotlib.image", "imsave", 0, "fname", image=True),
    Writer("matplotlib.pyplot", "imsave", 0, "fname", image=True),
    Writer("matplotlib.pyplot", "savefig", 0, "fname"),
    Writer("mediapy", "write_image", 0, "path", image=True),
    Writer("numpy", "savetxt", 0, "fname", native=True),
    Writer("pandas.core.generic", "NDFrame.to_csv", 1, "path_or_buf"),
    Writer("pathlib", "Path.write_bytes", 0, "self", any_suffix=True),
    Writer("pathlib", "Path.write_text", 0, "self", any_suffix=True),
    Writer("PIL.Image", "Image.save", 1, "fp"),
    Writer("skimage.io", "imsave", 0, "fname", image=True),
)
# These take only an open file. Like a "staged" writer that is given one, they leave its old content until done.
DUMPS = (Writer("pickle", "dump", 1, "file"), Writer("json", "dump", 1, "fp"))
# fmt: on
