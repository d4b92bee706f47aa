import multiprocessing as mp
import sys

import matplotlib
import torch
from cycler import cycler

from tests.state.programs.workers import in_worker

mp.set_start_method(sys.argv[1], force=True)
torch.set_float32_matmul_precision("high")
torch.autograd.set_detect_anomaly(True)
torch.backends.cudnn.allow_tf32 = False
torch.backends.cuda.enable_flash_sdp(False)
torch.set_printoptions(precision=2)
torch.use_deterministic_algorithms(True, warn_only=True)
matplotlib.rc("axes", prop_cycle=cycler(color=["red"]))
matplotlib.rc("lines", dash_capstyle="round")


def show():
    print(
        *(torch.get_float32_matmul_precision(), torch.is_anomaly_enabled(), torch.backends.cudnn.allow_tf32),
        *(torch.backends.cuda.flash_sdp_enabled(), torch.ones(1) / 3),
        torch.is_deterministic_algorithms_warn_only_enabled(),
    )
    parameters = matplotlib.rcParams
    print(
        parameters["axes.prop_cycle"].by_key()["color"], f"CapStyle.{parameters['lines.dash_capstyle'].name}"
    )


in_worker(show)
