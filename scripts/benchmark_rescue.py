"""Measure what the option `rescue` costs: for each optimizer step, and for each rolling copy.

python scripts/benchmark_rescue.py
"""

import statistics
import tempfile
import time

import torch

import winsafe_mp


def seconds_per_step(optimizer, steps):
    began = time.perf_counter()
    for _ in range(steps):
        optimizer.step()
    return (time.perf_counter() - began) / steps


class Idle(torch.optim.Optimizer):
    def step(self):
        pass


def trained(width):
    net = torch.nn.Linear(width, width)
    optimizer = torch.optim.Adam(net.parameters())
    net(torch.ones(width)).sum().backward()
    optimizer.step()
    return net, optimizer


def main(folder):
    torch.set_num_threads(1)
    optimizer = Idle([torch.zeros(1)], {})
    stock = min(seconds_per_step(optimizer, 200) for _ in range(300))
    winsafe_mp.install(rescue=folder)
    ours = min(seconds_per_step(optimizer, 200) for _ in range(300))
    print(f"A step that does nothing: {stock * 1e6:.1f} us stock, {ours * 1e6:.1f} us with rescue")
    for width in (64, 1000, 5000):
        winsafe_mp.install(rescue_every=0)
        _net, optimizer = trained(width)
        plain = statistics.median(seconds_per_step(optimizer, 1) for _ in range(5))
        winsafe_mp.install(rescue_every=1e-9)  # Each step takes a copy.
        cost = statistics.median(seconds_per_step(optimizer, 1) for _ in range(5)) - plain
        print(f"A copy of {width * (width + 1) * 12 / 1e6:.2f} MB: {cost:.2f} s, {cost / 600:.3%} of 600 s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(name)
