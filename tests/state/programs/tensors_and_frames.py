import multiprocessing as mp
import sys

import pandas
import torch

from tests.state.programs.workers import in_worker

mp.set_start_method(sys.argv[1], force=True)
weights, frame = torch.ones(10**6), pandas.DataFrame({"x": range(10**6)})


def work():
    weights[0], frame.loc[0, "x"] = 2, 3
    print(weights[:2].tolist(), weights.is_shared(), frame.x[:2].tolist())


in_worker(work), in_worker(work)
print(weights.resize_(2 * 10**6)[0].item(), frame.x[0])
