"""``python -m benchmarks.gpu``: check the GPU's answers against the CPU's, and then time it.

All data is simulated, and nothing is downloaded. xlogit is timed too if it and CuPy are installed.
Workloads that would begin after five minutes are skipped, so that the run should end within eight.
"""

import argparse
import importlib.util
import sys
import time
from dataclasses import replace

import jax
import numpy as np

import jaxchoice as jc
from benchmarks import studies
from benchmarks.groups.choice import ELECTRICITY, LARGE
from benchmarks.simulate import choices, scaled

LAST_START = 300  # seconds


def workloads(scale):
    """Each has a name, a goal for a repeat on one H100, its model, and a maker of its data."""

    def panel():
        person = np.arange(4308) * 361 // 4308
        return choices(4308, 4, ELECTRICITY.attributes, person=person, random=6)

    def large():
        return choices(scaled(10_000_000, scale), 10, LARGE.attributes)

    for draws, goal in [(1500, 0.05), (500_000, 5)]:
        model = replace(ELECTRICITY, draws=scaled(draws, scale, least=32))
        yield f"Electricity's shape, {model.draws:,} draws", goal, model, panel
    yield f"Logit, {scaled(10_000_000, scale):,} x 10 x 12", 5, LARGE, large


def seconds(function, *args):
    start = time.perf_counter()
    function(*args)
    return f"{time.perf_counter() - start:.3g}"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="a small run on CPU devices")
    parser.add_argument("studies", nargs="*", default=list(studies.STUDIES), help="to check")
    options, start, frame = parser.parse_args(), time.monotonic(), studies.frame()
    if jax.default_backend() == "cpu" and not options.rehearse:
        sys.exit("JAX sees no GPU. Install the cuda extra, or pass --rehearse.")
    devices, agreed = jax.local_devices(), True
    print(f"{len(devices)} x {devices[0].device_kind}, jax {jax.__version__}\n")
    for name in options.studies:
        expected = studies.numbers(jc, name, frame, device=jax.local_devices(backend="cpu")[0])
        for count in sorted({1, min(2, len(devices)), len(devices)}):
            found = studies.numbers(jc, name, frame, device=devices[:count])
            agreed &= (same := np.allclose(found, expected, 1e-6, 1e-8))
            verdict = "agrees" if same else "DISAGREES"
            print(f"{name} on {count}: {verdict}, at most {abs(found - expected).max():.1g} off")
    peer = all(map(importlib.util.find_spec, ("xlogit", "cupy")))
    print("\n| Workload | First, s | Repeat, s | H100 goal, s | xlogit, s |\n" + "|---" * 5 + "|")
    for name, goal, model, data in workloads(1e-4 if options.rehearse else 1):
        if time.monotonic() - start > LAST_START:
            print(f"| {name} | skipped |")
            continue
        df, side = data(), model.ours(sampler="sobol")
        times = [seconds(side.fit, jc, df) for _ in range(2)]
        quick = peer and 0 < model.draws <= 1500
        theirs = seconds(model.fit_xlogit, importlib.import_module("xlogit"), df) if quick else ""
        print(f"| {name} | {' | '.join(times)} | {goal} | {theirs} |", flush=True)
    return 0 if agreed else 1


if __name__ == "__main__":
    sys.exit(main())
