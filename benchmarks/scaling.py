"""``python -m benchmarks.scaling FOLDER``: time and memory as the data grows, from Parquet.

It writes about 10 GB to the folder, once. Each fit runs in a fresh process, and the better of two
tries counts, so that no size pays more than another for a cold disk.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from pyarrow import Table, parquet

from benchmarks.child import peak_gb
from benchmarks.runner import environment
from benchmarks.simulate import choices, numbered

STEP = 100_000  # situations in a file
SIZES = {
    "logit": [500_000, 1_000_000, 2_500_000, 5_000_000, 10_000_000],
    "mixed": [100_000, 300_000, 1_000_000],
}
TITLES = {
    "logit": "Logit, 10 alternatives x 12",
    "mixed": "Mixed logit, 10 tasks x 4 x 6, 3 random",
}


def files(folder, kind, situations):
    paths = [folder / f"{kind}-{number:03}.parquet" for number in range(situations // STEP)]
    for number, path in enumerate(paths):
        if path.exists():
            continue
        if kind == "logit":
            df = choices(STEP, 10, numbered(12), seed=number)
        else:
            df = choices(STEP, 4, numbered(6), person=np.arange(STEP) // 10, random=3, seed=number)
            df["person"] += number * STEP
        df["situation"] += number * STEP
        parquet.write_table(Table.from_pandas(df), draft := path.with_suffix(".part"))
        draft.rename(path)
    return paths


def fit(kind, paths):
    import jaxchoice as jc

    start = time.perf_counter()
    names = {"choice": "chosen", "situation": "situation", "alternative": "alt"}
    if kind == "logit":
        data = jc.ChoiceData.from_parquet(paths, **names, memory="4GB")
        found = jc.ConditionalLogit(" + ".join(numbered(12)) + " | 0").fit(data)
    else:
        data = jc.ChoiceData.from_parquet(paths, **names, person="person", memory="3GB")
        random = dict.fromkeys(numbered(3), jc.Normal())
        found = jc.MixedLogit(" + ".join(numbered(6)) + " | 0", random=random).fit(data)
    assert found.converged and np.isfinite(found.se).all()
    print(json.dumps([time.perf_counter() - start, peak_gb()]))


def measure(folder, kind, situations):
    command = [sys.executable, "-m", "benchmarks.scaling", folder, "--one", kind, str(situations)]
    return json.loads(subprocess.check_output(command, env=environment()))


def draw(results, path):
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator, NullFormatter

    figure = Figure((9, 3.4), layout="constrained")
    axes = figure.subplots(1, 2)
    for kind, lines in results.items():
        sizes, seconds, peaks = np.transpose(lines)
        axes[0].loglog(sizes, seconds, "o-", label=TITLES[kind])
        axes[1].semilogx(sizes, peaks, "o-")
    axes[0].set(xlabel="Situations", ylabel="Seconds")
    axes[0].yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes[0].yaxis.set_major_formatter("{x:g}")
    axes[0].yaxis.set_minor_formatter(NullFormatter())
    axes[1].set(xlabel="Situations", ylabel="Peak memory, GB", ylim=(0, 4))
    figure.legend(frameon=False, loc="outside upper center", ncols=2)
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--output", help="a file for the plot")
    parser.add_argument("--one", nargs=2, metavar=("KIND", "SITUATIONS"), help="run just this fit")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    if options.one:
        return fit(options.one[0], files(options.folder, options.one[0], int(options.one[1])))
    results = {kind: [] for kind in SIZES}
    print("| Model | Situations | Seconds | Over the smallest | Peak, GB |\n|---|---|---|---|---|")
    for kind, sizes in SIZES.items():
        files(options.folder, kind, sizes[-1])
        for size in sizes:
            seconds, peak = min(measure(options.folder, kind, size) for _ in range(2))
            results[kind].append((size, seconds, peak))
            ratio = seconds / results[kind][0][1]
            print(
                f"| {TITLES[kind]} | {size:,} | {seconds:.3g} | {ratio:.1f} | {peak:.2f} |",
                flush=True,
            )
    return options.output and draw(results, options.output)


if __name__ == "__main__":
    main()
