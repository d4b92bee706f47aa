"""Measure winsafe_mp against the stock classes. Run it on an idle machine.

    python scripts/benchmark.py [PART ...] [--json FILE]
    python scripts/benchmark.py steps --contenders "Sync|Gymnasium, auto" --workloads CartPole --rounds 5
    python scripts/benchmark.py --chart OUT.png FILE.json ...

Contenders take turns in short rounds within one run, so that a slow spell of the machine hits them
alike. Rates are medians of the rounds.
"""

import argparse
import json
import os
import platform
import sys
from importlib import import_module
from pathlib import Path

# Each part is the function of its name in this module. Those on vector envs take the options.
PARTS = {
    "install": "benchmark_install",
    "overhead": "benchmark_overhead",
    "files": "benchmark_files",
    "plain_line": "benchmark_plain_line",
    "plain_spawn": "benchmark_plain_spawn",
    "like_fork": "benchmark_like_fork",
    **dict.fromkeys(("shared_data", "warm_start"), "benchmark_cheap_start"),
    **dict.fromkeys(("steps", "start", "start_monitored", "usage", "scale"), "benchmark_vector"),
}
SUBPROCESS_PEERS = ("SB3 SubprocVecEnv", "Gymnasium AsyncVectorEnv")
IN_PROCESS = {"steps": "Gymnasium SyncVectorEnv", "usage": "SB3 DummyVecEnv"}


def measure(part, options):
    function = getattr(import_module(PARTS[part]), part)
    return function(options) if PARTS[part] == "benchmark_vector" else function()


def times(rate, rates, peers):
    best = max(rates.get(name, 0) for name in peers)
    return f"{rate / best:.2f}x" if best else "-"


def show(part, results):
    print(f"\n{part}")
    for title, value in results.items():
        if not isinstance(value, dict):
            print(f"  {title:34} {value:.3f}")
        elif part in IN_PROCESS:
            print(f"  {title}: env steps per second, times the best subprocess peer and {IN_PROCESS[part]}")
            for name, rate in value.items():
                ratios = times(rate, value, SUBPROCESS_PEERS), times(rate, value, [IN_PROCESS[part]])
                print(f"    {name:28} {rate:10,.0f} {ratios[0]:>8} {ratios[1]:>8}")
        else:
            print(f"  {title}: {json.dumps(value)}", flush=True)


def chart(out, files):
    import matplotlib.pyplot as plt

    runs = [json.loads(Path(file).read_text()) for file in files]
    titles = [title for title in runs[0]["steps"] if all(title in each["steps"] for each in runs)]
    columns = len(titles)
    size = 2 + 3 * columns, 2.8 * len(runs)
    figure, rows = plt.subplots(
        len(runs), columns, figsize=size, sharey="row", squeeze=False, layout="constrained"
    )
    for axes, results in zip(rows, runs, strict=True):
        for axis, title in zip(axes, titles, strict=True):
            rates = results["steps"][title]
            colours = ["#1f6fb2" if "ours" in name else "#9a9a9a" for name in rates]
            bars = axis.barh(list(rates), [rate / 1000 for rate in rates.values()], color=colours)
            axis.bar_label(
                bars, [times(each, rates, [IN_PROCESS["steps"]]) for each in rates.values()], padding=3
            )
            axis.set(title=title, xlabel="thousand env steps per second")
            axis.margins(x=0.3)
            axis.spines[["top", "right"]].set_visible(False)
        axes[0].invert_yaxis()
        axes[0].set_ylabel(results["platform"], fontweight="bold")
    figure.savefig(out, dpi=80)


def platform_name():
    if sys.platform != "win32":
        return platform.system()
    from winsafe_mp._win32 import under_wine

    return "Windows Python under Wine" if under_wine() else "Windows"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)} (default: all)")
    parser.add_argument("--contenders", default="", metavar="REGEX", help="only the vector envs so named")
    parser.add_argument("--workloads", default="", metavar="REGEX", help="only these rows of steps and usage")
    parser.add_argument("--envs", type=int, default=16, help="in each vector env (default: 16)")
    parser.add_argument("--rounds", type=int, default=15, help="turns for each vector env (default: 15)")
    parser.add_argument("--seconds", type=float, default=0.2, help="of one turn (default: 0.2)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also save the results")
    parser.add_argument("--chart", nargs="+", metavar="FILE", help="draw saved results")
    parser.add_argument("--inner", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.inner:
        module, function, *arguments = options.inner
        return print(json.dumps(getattr(import_module(module), function)(*arguments)))
    if options.chart:
        return chart(options.chart[0], options.chart[1:])
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    print(f"{sys.platform}, Python {platform.python_version()}, {os.cpu_count()} cores")
    results = {"platform": platform_name()}
    for name in options.parts or PARTS:
        results[name] = measure(name, options)
        show(name, results[name])
        if options.json:
            options.json.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
