"""One library's native writers against a real holder, under `install(droppable=["preview*"])` on Windows."""

import os
import pickle
import sys
from pathlib import Path

import numpy as np
from pytest import raises, warns

import winsafe_mp
from tests.files.holds import held_until_retried
from winsafe_mp import FileBusyError, FileBusyWarning
from winsafe_mp.testing import held

IMAGE = np.arange(16 * 16 * 3, dtype=np.uint8).reshape(16, 16, 3)


def behaves_like_open(suffix, write):
    """Return the path of a file that `write` made after a wait."""
    kept, preview = Path(f"kept{suffix}"), Path(f"preview{suffix}")
    for path in (kept, preview):
        path.write_bytes(b"old")
    winsafe_mp.install(file_timeout=0.05)
    with held(kept), raises(FileBusyError):
        write(str(kept))
    with held(preview), warns(FileBusyWarning):
        write(str(preview))
    assert kept.read_bytes() == preview.read_bytes() == b"old"
    winsafe_mp.install(file_timeout=100)
    with held_until_retried(kept):
        write(str(kept))
    return str(kept)


def cv2():
    import cv2

    def record(path):
        writer = cv2.VideoWriter(path, cv2.VideoWriter.fourcc(*"MJPG"), 5, (16, 16))
        assert writer.isOpened()
        writer.write(IMAGE)
        writer.release()

    assert cv2.VideoCapture(behaves_like_open(".avi", record)).read()[0]
    quality = [cv2.IMWRITE_JPEG_QUALITY, 30]
    path = behaves_like_open(".jpg", lambda path: cv2.imwrite(path, IMAGE, quality))
    cv2.imwrite.__wrapped__("stock.jpg", IMAGE, quality)
    assert Path(path).read_bytes() == Path("stock.jpg").read_bytes()
    os.mkdir("结果")
    assert cv2.imwrite(filename=Path("结果/é.png"), img=IMAGE) is True
    assert os.listdir("结果") == ["é.png"]
    assert (cv2.imread("结果/é.png") == IMAGE).all()
    assert cv2.imread("结果/é.png", cv2.IMREAD_GRAYSCALE).shape == (16, 16)
    assert cv2.imwrite("missing/é.png", IMAGE) is False
    with raises(cv2.error):
        cv2.imwrite(path, None)
    assert cv2.imread(path) is not None
    assert pickle.loads(pickle.dumps(cv2.VideoWriter)) is cv2.VideoWriter


def h5py():
    import h5py

    def write(path, mode="w"):
        with h5py.File(path, mode) as file:
            file[mode] = IMAGE

    path = behaves_like_open(".h5", write)
    with held_until_retried(path, "map"):
        write(path)
    with held_until_retried(path, "h5py"):
        write(path, "a")
    with held_until_retried(path, "none"), h5py.File(path) as file:
        assert sorted(file) == ["a", "w"]
    with raises(FileNotFoundError):
        h5py.File("missing.h5")


def imageio_ffmpeg():
    import imageio.v2 as imageio

    assert (
        len(imageio.mimread(behaves_like_open(".mp4", lambda path: imageio.mimsave(path, [IMAGE] * 3)))) == 3
    )


def moviepy():
    from moviepy import AudioArrayClip, ImageSequenceClip

    video, sound = ImageSequenceClip([IMAGE] * 3, fps=3), AudioArrayClip(np.zeros((8000, 2)), fps=8000)
    path = behaves_like_open(".mp4", lambda path: video.write_videofile(path, logger=None))
    assert b"ftyp" in Path(path).read_bytes()[:8]
    path = behaves_like_open(".wav", lambda path: sound.write_audiofile(path, logger=None))
    assert Path(path).read_bytes()[:4] == b"RIFF"


def safetensors():
    from safetensors.numpy import load, save_file

    path = behaves_like_open(".safetensors", lambda path: save_file({"image": IMAGE}, path))
    assert (load(Path(path).read_bytes())["image"] == IMAGE).all()


globals()[sys.argv[1]]()
print("done")
