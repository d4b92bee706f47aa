import multiprocessing as mp
import sys
import warnings
from pathlib import Path

import gin
import yaml
from loguru import logger
from omegaconf import OmegaConf

from tests.state.programs.workers import in_worker

mp.set_start_method(sys.argv[1], force=True)


@gin.configurable
def horizon(steps=10):
    return steps


def work():
    print(horizon(), OmegaConf.create({"size": "${double:2}"}).size, yaml.safe_load("!seven x"))
    logger.info("worker")


gin.parse_config("horizon.steps = 500")
warnings.filterwarnings("ignore", "register_new_resolver")  # OmegaConf 2.4 renames it.
OmegaConf.register_new_resolver("double", lambda number: 2 * number)
yaml.SafeLoader.add_constructor("!seven", lambda loader, node: 7)
logger.remove()
logger.add("train.log", format="{message}")
logger.info("parent")
in_worker(work)
print(Path("train.log").read_text().split())
