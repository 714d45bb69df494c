"""Plot error against time for the Electricity mixed logit, as the number of draws grows.

The error is the worst estimate's distance from the exact optimum, in its standard errors there.
Each point is one process. For jaxchoice the time is the best of three repeats, so it leaves out
compiling. The plot needs the `plot` extra.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import report, surveys
from benchmarks.groups.choice import ELECTRICITY
from benchmarks.runner import HERE, Absent, Failed, Runner
from benchmarks.workload import Answer, Workload

CASE = HERE.parent / surveys.FOLDER.parent / "cases" / "electricity_mixed.json"
EXACT_DRAWS = 16_384


class Series(NamedTuple):
    label: str
    colour: str
    draws: tuple[int, ...]  # 0 leaves the number to the model
    sampler: str | None = None

    def workload(self, draws: int) -> Workload:
        model, name = replace(ELECTRICITY, draws=draws), f"{self.label}, {draws}"
        if self == XLOGIT:
            return Workload(name, surveys.electricity, [], model.peer())
        return Workload(name, surveys.electricity, [model.ours(name, sampler=self.sampler)])


class Point(NamedTuple):
    series: Series
    draws: int
    seconds: float
    error: float


XLOGIT = Series("xlogit", "#666666", (100, 400, 1500))
SOBOL = Series("jaxchoice, plain Sobol", "#0072b2", (256, 1024, 4096, 16_384), "sobol")
ADAPTIVE = Series("jaxchoice, adaptive", "#d55e00", (128, 256, 1024, 4096), "adaptive")
DEFAULT = Series("jaxchoice's default", "#000000", (0,))
RUNS = [(series, draws) for series in (XLOGIT, SOBOL, ADAPTIVE, DEFAULT) for draws in series.draws]
WORKLOADS = [series.workload(draws) for series, draws in RUNS]


def exact(scale: float) -> Answer:
    if scale == 1 and CASE.exists():
        expected = json.loads(CASE.read_text())["expected"]
        return Answer(expected["params"], expected["se"], expected["loglik"])
    print(f"The exact optimum is taken from our adaptive fit with {EXACT_DRAWS:,} draws.")
    (side,) = ADAPTIVE.workload(EXACT_DRAWS).ours
    return side.fit(import_module("jaxchoice"), surveys.electricity(scale))


def error(answer: Answer, optimum: Answer) -> float:
    params, se = optimum.params, optimum.se
    return float(np.max([abs(answer.params[name] - params[name]) / se[name] for name in params]))


def measure(options: argparse.Namespace, optimum: Answer) -> Iterator[Point]:
    """The points whose processes ran."""
    for (series, draws), workload in zip(RUNS, WORKLOADS, strict=True):
        with tempfile.TemporaryDirectory() as folder:
            runner = Runner("benchmarks.accuracy", workload, options, Path(folder))
            try:
                result = runner.peer()[0] if workload.peer else runner.ours(*workload.ours)
            except (Absent, Failed) as reason:
                print(f"Left out {workload.name}: {reason}", file=sys.stderr)
                continue
        yield Point(series, draws, result.repeat or result.first, error(result.answer, optimum))


def plot(figure, points: list[Point]) -> None:
    axes = figure.subplots()

    def write(text, point, offset, **style):
        at, colour = (point.seconds, point.error), point.series.colour
        axes.annotate(text, at, offset, textcoords="offset points", color=colour, **style)

    for series in dict.fromkeys(point.series for point in points):
        line = [point for point in points if point.series == series]
        xy = [point.seconds for point in line], [point.error for point in line]
        if series == DEFAULT:
            axes.plot(*xy, "*", color=series.colour, markersize=13)
            write("default", line[0], (-7, -7), weight="bold", ha="right", va="top")
            continue
        axes.plot(*xy, "o-", color=series.colour, markersize=4)
        write(series.label, line[-1], (0, -8), weight="bold", ha="center", va="top")
        for point in line:
            unit = " draws" if point is line[0] else ""
            write(f"{point.draws:,}{unit}", point, (4, 4), fontsize=8)
    axes.set(
        title="Electricity panel mixed logit, six normal tastes",
        xscale="log",
        yscale="log",
        xlabel="Seconds, one try each (for jaxchoice a repeat fit, without compiling)",
        ylabel="Worst estimate's error, in standard errors",
    )
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:g}")
    axes.margins(0.12)
    axes.grid(color="0.92")
    axes.spines[["top", "right"]].set_visible(False)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    add = parser.add_argument
    add("--peers", metavar="PYTHON", required=True, help="a Python that has xlogit and pyarrow")
    add("--output", type=Path, metavar="FILE", required=True, help="the PNG to write")
    add("--scale", type=float, default=1.0, metavar="S", help="multiply the data's size by S")
    add("--peer-cache", type=Path, metavar="FILE", help="store xlogit's results, and reuse them")
    parser.set_defaults(tries=1)
    options = parser.parse_args()
    # Whatever would stop the plot should do so before the fits.
    if options.scale <= 0:
        parser.error("--scale must be positive")
    if not options.output.parent.is_dir():
        parser.error(f"there is no folder {options.output.parent}")
    figure = import_module("matplotlib.figure").Figure((7, 4.4), dpi=110, layout="constrained")

    optimum, points = exact(options.scale), []
    print(report.line(["Fit", "Draws", "Seconds", "Error, SE"]), report.line(["---"] * 4), sep="\n")
    for point in measure(options, optimum):
        draws = f"{point.draws:,}" if point.draws else ""
        cells = point.series.label, draws, f"{point.seconds:.3g}", f"{point.error:.2g}"
        print(report.line(cells), flush=True)
        points.append(point)
    if points:
        plot(figure, points)
        figure.savefig(options.output)
    return 0 if len(points) == len(RUNS) else 1


if __name__ == "__main__":
    sys.exit(main())
