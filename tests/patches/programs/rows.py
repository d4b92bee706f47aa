"""Use what `install()` changes in one library, many times, and print the results: rows.py LIBRARY."""

import gc
import hashlib
import os
import sys
import warnings
import zipfile
from pathlib import Path

import numpy as np

TIMES = 30
FEW = 3  # For what starts processes.
IMAGE = np.arange(32 * 32 * 3, dtype=np.uint8).reshape(32, 32, 3)


def digest(path):
    return hashlib.sha1(Path(path).read_bytes()).hexdigest()


def cv2():
    import cv2

    codec = cv2.VideoWriter.fourcc(*"MJPG")
    for count in range(TIMES):
        first, second = cv2.VideoWriter("a.avi", codec, 5, (32, 32)), cv2.VideoWriter()
        yield second.open(filename="b.avi", fourcc=codec, fps=5, frameSize=(32, 32)), type(first)
        for video in (first, second):
            video.write(IMAGE + count)
            video.release()
        yield cv2.imwrite("a.png", IMAGE + count), cv2.imread("a.png").sum(), digest("a.avi"), digest("b.avi")


def h5py():
    import h5py

    for count in range(TIMES):
        for mode in "wa":
            with h5py.File("a.h5", mode) as file:
                file[mode] = IMAGE + count
        with h5py.File("a.h5") as file:
            yield sorted(file), file["a"][:].sum()


def safetensors():
    from safetensors.numpy import save_file

    for count in range(TIMES):
        yield save_file({"image": IMAGE + count}, "a.safetensors"), digest("a.safetensors")


def numpy():
    class Duck:
        def __array_function__(self, function, types, args, kwargs):
            return function is np.save

    for count in range(TIMES):
        array = np.arange(count * 997 % 13 * 10 ** (count % 5))
        yield np.save("a", array), np.save(Path("a.b"), arr=array), digest("a.npy"), digest("a.b.npy")
        yield (
            np.savez("a", array),
            np.savez_compressed(file="b.npz", x=array),
            digest("a.npz"),
            digest("b.npz"),
        )
    yield np.save("duck", Duck()), sorted(os.listdir())


def pandas():
    import pandas

    for count in range(TIMES):
        pandas.Series([count]).to_pickle("a.pkl.zip")
        pandas.to_pickle(count, Path("a.pkl"))
        with zipfile.ZipFile("a.pkl.zip") as archive:
            yield archive.namelist(), list(pandas.read_pickle("a.pkl.zip")), digest("a.pkl")


def imageio_ffmpeg():
    import inspect

    from imageio_ffmpeg import write_frames

    for count in range(FEW):
        writer = write_frames("a.mp4", (32, 32))
        writer.send(None)
        writer.send(IMAGE + count)
        writer.close()
        yield inspect.isgeneratorfunction(write_frames), os.path.getsize("a.mp4")


def moviepy():
    from moviepy import AudioArrayClip, ImageSequenceClip

    for count in range(FEW):
        ImageSequenceClip([IMAGE + count] * 3, fps=3).write_videofile("a.mp4", logger=None)
        AudioArrayClip(np.zeros((800, 2)), fps=8000).write_audiofile("a.wav", logger=None)
        yield os.path.getsize("a.mp4"), digest("a.wav")


def IPython():
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}), ipython_dir=".")
    for count in range(TIMES):
        shell.run_cell(f"with open('a', 'w') as file: file.write('{count}')").raise_error()
        yield Path("a").read_text()


def joblib():
    import joblib
    from joblib.externals.loky import get_reusable_executor

    for count in range(FEW):
        yield joblib.Parallel(2)(joblib.delayed(pow)(each, count) for each in range(TIMES))
        get_reusable_executor().shutdown()
        yield joblib.dump(IMAGE + count, "a.z"), joblib.dump(count, Path("a")), digest("a.z"), digest("a")


def multiprocess():
    import multiprocess

    for count in range(FEW):
        with multiprocess.get_context("spawn").Pool(1) as pool:
            yield pool.map(lambda each, count=count: each + count, range(TIMES))


def make_env():
    import gymnasium

    return gymnasium.make("CartPole-v1")


def gymnasium():
    from gymnasium.vector import AsyncVectorEnv

    for count in range(FEW):
        envs = AsyncVectorEnv([make_env], context="spawn")
        envs.reset(seed=count)
        yield [envs.step(np.zeros(1, int))[0].sum() for _ in range(TIMES)]
        envs.close()


def torch():
    import torch

    warnings.filterwarnings("ignore", r".*torch\.jit")  # It is deprecated.
    module = torch.jit.trace(torch.nn.Identity(), torch.ones(2))
    for count in range(TIMES):
        torch.save(torch.ones(3) * count, "a.pt")
        torch.jit.save(module, "b.pt")
        torch.jit.load("b.pt").save("c.pt")
        yield torch.load("a.pt"), torch.jit.load("c.pt")(torch.ones(2))
    loader = torch.utils.data.DataLoader(range(TIMES), 8, num_workers=1, multiprocessing_context="spawn")
    for _ in range(2):
        yield list(loader)


def stable_baselines3():
    from stable_baselines3 import DQN
    from stable_baselines3.common.vec_env import SubprocVecEnv, VecNormalize

    for _ in range(2):
        envs = VecNormalize(SubprocVecEnv([make_env], "spawn"))
        model = DQN("MlpPolicy", envs, buffer_size=100, seed=0)
        for _ in range(TIMES // 3):
            model.learn(4, reset_num_timesteps=False).save("model")
            model.save_replay_buffer("buffer")
            envs.save("normalizer")
            model.load_replay_buffer("buffer")
            yield DQN.load("model").num_timesteps, model.replay_buffer.pos, envs.obs_rms.mean
        envs.close()


if __name__ == "__main__":
    for result in globals()[sys.argv[1]]():
        print(result)
        gc.collect()  # A native object that is freed wrongly shows now, under `-X dev`.
    print(sorted(name for name in os.listdir() if name.startswith(".wsmp")), "done")
