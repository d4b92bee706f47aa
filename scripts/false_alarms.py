"""Use each of many packages in a parent and in its worker, and count the starts that are stopped or warn.

    python scripts/false_alarms.py [PACKAGE...]

No program here makes a setting that its worker lacks, so each alarm is false. Packages that are not installed
are left out.
"""

import importlib.util
import os
import subprocess
import sys
import tempfile
from pathlib import Path

# By package: its imports, a first use, and a second one.
# fmt: off
USES = {
    "tqdm": ("import tqdm, tqdm.auto, io", "list(tqdm.tqdm(range(5), file=io.StringIO())); list(tqdm.auto.trange(3, file=io.StringIO()))", "list(tqdm.tqdm(range(5), file=io.StringIO())); tqdm.tqdm.write('', file=io.StringIO())"),
    "psutil": ("import psutil", "psutil.cpu_percent(); psutil.virtual_memory(); list(psutil.process_iter()); psutil.disk_io_counters(); psutil.boot_time(); psutil.Process().memory_percent(); psutil.pids()", "psutil.cpu_percent(); psutil.Process().memory_info(); psutil.Process().memory_percent(); psutil.cpu_count()"),
    "filelock": ("import filelock", "l = filelock.FileLock('a.lock'); l.acquire(); l.release()", "l = filelock.FileLock('b.lock'); l.acquire(); l.release()"),
    "jinja2": ("import jinja2", "jinja2.Template('{{a}}').render(a=1)", "jinja2.Template('{{b}}').render(b=1)"),
    "rich": ("import rich, rich.console, rich.table, rich.progress, io", "rich.print('[b]a', file=io.StringIO()); rich.get_console(); rich.console.Console(file=io.StringIO()).print(rich.table.Table('a'))", "rich.print('[i]b', file=io.StringIO()); rich.get_console().width"),
    "yaml": ("import yaml", "yaml.safe_load('a: 1'); yaml.dump({'a': [1]})", "yaml.safe_load('b: 2')"),
    "omegaconf": ("from omegaconf import OmegaConf", "OmegaConf.create({'a': 1, 'b': '${a}'}).b", "OmegaConf.create({'a': 1, 'b': '${a}'}).b"),
    "hydra": ("import hydra; hydra.initialize(version_base=None)", "hydra.compose(overrides=['+a=1'])", "assert hydra.compose(overrides=['+a=1']).a == 1; hydra.utils.instantiate({'_target_': 'builtins.dict'})"),
    "gin": ("import gin", "gin.parse_config('x = 1')", "assert gin.query_parameter('%x') == 1"),
    "loguru": ("from loguru import logger", "logger.remove(); logger.add('a.log'); logger.info('a')", "logger.info('b')"),
    "tensorboardX": ("import tensorboardX", "w = tensorboardX.SummaryWriter('a'); w.add_scalar('a', 1, 1); w.close()", "w = tensorboardX.SummaryWriter('b'); w.add_scalar('a', 1, 1); w.close()"),
    "tensorboard": ("import tensorboard; from torch.utils.tensorboard import SummaryWriter", "w = SummaryWriter('a'); w.add_scalar('a', 1, 1); w.close()", "w = SummaryWriter('b'); w.add_scalar('a', 1, 1); w.close(); tensorboard.__version__"),
    "PIL": ("from PIL import Image, ImageDraw", "Image.new('RGB', (4, 4)).save('a.png'); Image.open('a.png').load(); Image.new('RGB', (4, 4)).save('a.tiff'); ImageDraw.Draw(Image.new('L', (9, 9))).text((0, 0), 'a', fill='red')", "Image.open('a.png').resize((2, 2)).save('b.jpg')"),
    "cv2": ("import cv2, numpy as np", "cv2.imwrite('a.png', np.zeros((4, 4, 3), 'u1'))", "cv2.resize(cv2.imread('a.png'), (2, 2))"),
    "imageio": ("import imageio.v2 as imageio, numpy as np", "imageio.mimsave('a.gif', [np.zeros((4, 4, 3), 'u1')] * 2); imageio.imwrite('a.png', np.zeros((4, 4), 'u1'))", "imageio.imwrite('b.png', imageio.imread('a.png'))"),
    "h5py": ("import h5py", "f = h5py.File('a.h5', 'w'); f['a'] = [1]; f.close()", "h5py.File('a.h5')['a'][:]"),
    "sklearn": ("from sklearn import linear_model, preprocessing, cluster", "linear_model.LinearRegression().fit([[1], [2]], [1, 2]); cluster.KMeans(1).fit([[1], [2]])", "preprocessing.StandardScaler().fit_transform([[1], [2]]); cluster.KMeans(1).fit([[1], [2]])"),
    "numba": ("import numba", "numba.njit(lambda a: a + 1)(1)", "numba.njit(lambda a: a * 2.0)(1)"),
    "networkx": ("import networkx as nx", "nx.shortest_path(nx.path_graph(4), 0, 3); nx.erdos_renyi_graph(4, .5)", "nx.shortest_path(nx.grid_2d_graph(2, 2), (0, 0), (1, 1))"),
    "einops": ("import einops, numpy as np", "einops.rearrange(np.zeros((2, 2)), 'a b -> b a')", "einops.reduce(np.zeros((2, 2)), 'a b -> a', 'sum')"),
    "pettingzoo": ("from pettingzoo.classic import rps_v2", "e = rps_v2.env(); e.reset(); e.step(0)", "e = rps_v2.env(); e.reset(); e.step(0)"),
    "minigrid": ("import minigrid, gymnasium; from minigrid.wrappers import RGBImgObsWrapper as W", "W(gymnasium.make('MiniGrid-Empty-5x5-v0')).reset()", "W(gymnasium.make('MiniGrid-DoorKey-5x5-v0')).reset()"),
    "pygame": ("import pygame", "pygame.init(); pygame.font.SysFont('arial', 9); pygame.Surface((2, 2))", "pygame.init(); pygame.font.SysFont('arial', 9); pygame.Surface((2, 2)).fill(0)"),
    "mujoco": ("import mujoco", "m = mujoco.MjModel.from_xml_string('<mujoco/>'); mujoco.mj_step(m, mujoco.MjData(m))", "m = mujoco.MjModel.from_xml_string('<mujoco/>'); mujoco.mj_step(m, mujoco.MjData(m))"),
    "ale_py": ("import ale_py, gymnasium", "gymnasium.register_envs(ale_py); ale_py.ALEInterface()", "ale_py.ALEInterface()"),
    "wandb": ("import wandb", "wandb.Table(columns=['a'])", "wandb.Histogram([1, 2]); wandb.Table(columns=['a'])"),
    "tyro": ("import tyro, dataclasses", "tyro.cli(dataclasses.make_dataclass('A', [('a', int, 1)]), args=[])", "tyro.cli(dataclasses.make_dataclass('B', [('b', int, 1)]), args=[])"),
    "click": ("import click, io", "click.command()(lambda: click.echo('', nl=False)).main([], standalone_mode=False)", "click.echo(click.style('', fg='red'), io.StringIO())"),
    "requests": ("import requests", "requests.Session().prepare_request(requests.Request('GET', 'http://example.invalid/'))", "requests.Session().prepare_request(requests.Request('GET', 'http://example.invalid/a'))"),
    "joblib": ("import joblib", "joblib.dump([1], 'a.pkl'); joblib.Parallel(2, prefer='threads')(joblib.delayed(abs)(1) for _ in 'ab'); joblib.cpu_count(True)", "joblib.load('a.pkl'); joblib.Parallel(1)(joblib.delayed(abs)(1) for _ in 'ab')"),
    "cloudpickle": ("import cloudpickle", "cloudpickle.dumps((lambda: 1, type('A', (), {})))", "cloudpickle.loads(cloudpickle.dumps(lambda: 1))"),
    "dill": ("import dill", "dill.loads(dill.dumps(lambda: 1))", "dill.loads(dill.dumps(lambda: 2))"),
    "pydantic": ("import pydantic", "pydantic.create_model('A', a=(int, 1))(a=2).model_dump()", "pydantic.create_model('B', b=(list[int], []))(b=[2])"),
    "attr": ("import attr", "attr.make_class('A', ['a'])(1)", "attr.asdict(attr.make_class('B', ['b'])(1))"),
    "seaborn": ("import matplotlib; matplotlib.use('agg'); import seaborn", "seaborn.set_theme(); seaborn.lineplot(x=[1, 2], y=[1, 2])", "seaborn.color_palette(); seaborn.lineplot(x=[1, 2], y=[1, 2])"),
    "termcolor": ("import termcolor", "termcolor.colored('a', 'red')", "termcolor.colored('b', 'blue')"),
    "colorama": ("import colorama", "colorama.init()", "colorama.Fore.RED + colorama.Style.RESET_ALL"),
    "ml_collections": ("import ml_collections", "ml_collections.ConfigDict({'a': 1}).lock()", "ml_collections.ConfigDict({'a': 1}).a"),
    "dm_env": ("import dm_env; from dm_env import specs", "specs.Array((1,), float).generate_value(); dm_env.restart(1)", "dm_env.transition(1.0, 1)"),
    "jax": ("import jax, jax.numpy as jnp", "jax.jit(lambda a: a + 1)(jnp.ones(2)); jax.random.normal(jax.random.PRNGKey(0))", "jax.grad(lambda a: jnp.sin(a))(1.0)"),
    "tensordict": ("import tensordict, torch", "tensordict.TensorDict({'a': torch.zeros(2)}, [2]).clone()[0]", "torch.stack([tensordict.TensorDict({'a': torch.zeros(2)}, [2])] * 2)"),
    "numexpr": ("import numexpr", "numexpr.evaluate('1 + 2')", "numexpr.evaluate('2 * 3')"),
    "msgpack": ("import msgpack", "msgpack.packb([1])", "msgpack.unpackb(msgpack.packb([2]))"),
    "zmq": ("import zmq", "zmq.Context.instance().socket(zmq.PAIR).close()", "zmq.Context.instance().socket(zmq.PAIR).close()"),
    "skimage": ("import skimage.transform, skimage.io, skimage.color, numpy as np", "skimage.io.imsave('a.png', skimage.util.img_as_ubyte(skimage.transform.resize(np.eye(4), (2, 2))))", "skimage.transform.resize(skimage.io.imread('a.png'), (1, 1))"),
    "mediapy": ("import mediapy, numpy as np", "mediapy.write_image('a.png', np.zeros((4, 4)))", "mediapy.resize_image(mediapy.read_image('a.png'), (2, 2))"),
    "pytz": ("import pytz", "pytz.timezone('Europe/Paris'); pytz.FixedOffset(60)", "pytz.timezone('Asia/Tokyo')"),
    "tabulate": ("import tabulate", "tabulate.tabulate([[1]])", "tabulate.tabulate([[2]], tablefmt='grid')"),
    "dateutil": ("import dateutil.parser, dateutil.tz", "dateutil.parser.parse('2020-01-01'); dateutil.tz.gettz('UTC')", "dateutil.parser.parse('2021-01-01 10:00 UTC')"),
    "threadpoolctl": ("import threadpoolctl, numpy", "threadpoolctl.threadpool_info()", "threadpoolctl.threadpool_limits(1)"),
    "fsspec": ("import fsspec", "fsspec.open('a', 'wb').open().close()", "fsspec.open('a').open().close()"),
    "packaging": ("import packaging.version", "packaging.version.parse('1')", "packaging.version.parse('2')"),
    "gymnasium": ("import gymnasium", "gymnasium.make('CartPole-v1').reset()", "gymnasium.make('CartPole-v1').reset()"),
    "stable_baselines3": ("import stable_baselines3 as s", "s.PPO('MlpPolicy', 'CartPole-v1', n_steps=8, batch_size=8).learn(8)", "s.A2C('MlpPolicy', 'CartPole-v1').learn(5)"),
    "pandas": ("import pandas", "pandas.DataFrame({'a': [1]}).to_csv('a.csv')", "pandas.read_csv('a.csv').describe()"),
    "scipy": ("import scipy.signal, scipy.stats", "scipy.stats.norm.cdf(0)", "scipy.signal.lfilter([1], [1, -.9], [1, 2])"),
    "matplotlib": ("import matplotlib.pyplot as plt", "plt.style.use('ggplot'); plt.plot([1]); plt.savefig('a.png')", "plt.plot([1]); plt.savefig('b.png')"),
}
# fmt: on
PROGRAM = """
import multiprocessing as mp
mp.set_start_method("spawn", force=True)
{imports}
def parent(): {parent}
def worker(): {worker}
parent()
with mp.Pool(1) as pool:
    pool.apply(worker)
    pool.close()  # pygame takes the signal of terminate(), with or without the library.
    pool.join()
"""
OFFLINE = {
    "SDL_VIDEODRIVER": "dummy",
    "SDL_AUDIODRIVER": "dummy",
    "JAX_PLATFORMS": "cpu",
    "WANDB_MODE": "disabled",
}


def problem_of(imports, parent, worker):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "main.py").write_text(PROGRAM.format(imports=imports, parent=parent, worker=worker))
        command = [sys.executable, "-m", "winsafe_mp", "run", "main.py"]
        result = subprocess.run(
            command, cwd=folder, env=os.environ | OFFLINE, capture_output=True, text=True, timeout=300
        )
    return result.stderr if result.returncode or "winsafe_mp: warning" in result.stderr else ""


if __name__ == "__main__":
    names, alarms = [each for each in sys.argv[1:] or USES if importlib.util.find_spec(each)], 0
    for name in names:
        imports, first, second = USES[name]
        for parent, worker in ((first, second), (f"{first}; {second}", first)):
            if problem := problem_of(imports, parent, worker):
                alarms += 1
                print(f"{name}: {problem}")
    print(f"{alarms} of {2 * len(names)} programs, with {len(names)} packages, were stopped or warned")
    sys.exit(bool(alarms))
