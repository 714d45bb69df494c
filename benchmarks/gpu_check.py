"""``make gpu-check``: compile the real kernels for GPUs, without one.

Each model is fitted on a CPU device under the accelerator's schedule, and every kernel that it
runs is compiled for an 80 GB and a 16 GB card, at the largest chunk that the card would get. The
exit status is 1 if a kernel does not compile, or needs more memory than is set aside for it.
Every time on a device is an ESTIMATE, from the bytes and launches in the compiled program.
"""

import argparse
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product
from typing import NamedTuple
from unittest.mock import patch

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

import jaxchoice as jc
from benchmarks import cards, hlo, studies
from benchmarks.gpu import workloads
from benchmarks.groups.posteriors import PART_WORTHS, respondents, sampled
from jaxchoice.engine import schedules
from jaxchoice.engine.blocks import Blocks, fitting_segments
from jaxchoice.engine.layout import power_of_two
from jaxchoice.engine.replicas import Replicated
from jaxchoice.engine.runtime import AXIS, Runtime, budgets
from jaxchoice.likelihood.mixtures.simulated import Draws
from jaxchoice.sampling import person_chains, stopping
from tests.models.families import FAMILIES

DEVICE = jax.local_devices(backend="cpu")[:1]  # as a list, it takes an accelerator's schedule
STUDIES = ("logit", "mixed", "moments", "rows")  # with effects, bootstraps and GMM
SHARE = 1 / 32  # of a large workload that is run


class Kernel(NamedTuple):
    """A bound method, in a form that is equal by value."""

    function: Callable
    owner: object


@dataclass(frozen=True)
class Program:
    """A kernel with the shapes of its arguments."""

    kernel: Kernel
    tree: jax.tree_util.PyTreeDef  # of the shared inputs and the block
    leaves: tuple[tuple[tuple[int, ...], np.dtype], ...]
    cells: int

    def arguments(self):
        return self.tree.unflatten(jax.ShapeDtypeStruct(*leaf) for leaf in self.leaves)

    def filling(self, card: cards.Card) -> "Program":
        """With the chunk that the card would get of unlimited data."""
        shared, block = self.arguments()
        if isinstance(self.kernel.owner, Replicated):  # they fill the room that the chunk leaves
            return self
        segments = power_of_two(fitting_segments(budgets(card.free)[0], self.cells) / 2)

        def grown(array, axis=1):
            shape = list(array.shape)
            shape[axis] = shape[axis] // block.units.shape[1] * segments
            return jax.ShapeDtypeStruct(tuple(shape), array.dtype)

        large = jax.tree.map(grown, block)
        large = large._replace(rows=large.rows._replace(columns=grown(block.rows.columns, 2)))
        return replace(self, leaves=_shapes((shared, large)))


@dataclass
class Pass:
    program: Program
    trips: int  # of a loop over draws
    blocks: int = 0
    seconds: float = 0.0  # in compiled code, which a GPU would run
    sent: int = 0  # bytes of data


def _shapes(arrays):
    return tuple((a.shape, a.dtype) for a in jax.tree.leaves(arrays))


def _trips(shared) -> int:
    parts = jax.tree.leaves(shared, lambda part: isinstance(part, Draws))
    for draws in (part for part in parts if isinstance(part, Draws)):
        boost = 1 if draws.placement is None else int(np.asarray(draws.placement.boosts).max())
        return min(int(draws.batches) * boost, len(draws.log_weights))
    return 1


@contextmanager
def recording(card: cards.Card) -> Iterator[list[Pass]]:
    passes, compiled, seen = [], schedules.program, []

    def program(kernel, blocks: Blocks, shared):
        run, arguments = compiled(kernel, blocks, shared), (shared, blocks.shapes)
        if not blocks.runtime.sharded:
            return run
        shapes = jax.tree.structure(arguments), _shapes(arguments)
        method = Kernel(kernel.__func__, kernel.__self__)
        this = Pass(Program(method, *shapes, blocks.plan.cells), _trips(shared))
        if not any(blocks.plan is plan for plan in seen):
            seen.append(blocks.plan)
            size = sum(a.size * a.dtype.itemsize for a in jax.tree.leaves(blocks.shapes))
            this.sent = size * len(blocks)
        passes.append(this)

        def timed(*given):
            start = time.process_time()
            results = jax.block_until_ready(run(*given))
            this.blocks, this.seconds = this.blocks + 1, this.seconds + time.process_time() - start
            return results

        return timed

    with (
        patch.object(schedules, "program", program),
        patch.object(Runtime, "free_bytes", lambda self: budgets(card.free)),
    ):
        yield passes


@cache
def compile_for(card: cards.Card, program: Program) -> tuple[str, int, float]:
    """The optimised HLO, the bytes that it needs beside its inputs, and the CPU seconds taken."""
    shared, block = program.arguments()
    function = jax.jit(partial(schedules.sharded, *program.kernel, card.mesh))
    return _compiled(function, (_placed(card, shared), _placed(card, block, AXIS)))


def _placed(card: cards.Card, arrays, *axes):
    sharding = NamedSharding(card.mesh, PartitionSpec(*axes))
    return jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=sharding), arrays)


def _compiled(function, arguments) -> tuple[str, int, float]:
    start = time.process_time()
    compiled = function.lower(*arguments).compile()
    memory = compiled.memory_analysis()
    needed = memory.temp_size_in_bytes + memory.output_size_in_bytes
    return compiled.as_text(), needed, time.process_time() - start


def estimate(card: cards.Card, passes: list[Pass]) -> float:
    """The device's seconds, with one wait for each pass and the transfer of the data."""
    total = hlo.Cost(waits=len(passes))
    for each in (each for each in passes if each.blocks):
        total = total.plus(hlo.cost(compile_for(card, each.program)[0], each.trips), each.blocks)
    return card.seconds(total) + sum(each.sent for each in passes) / cards.LINK


def check(name: str, run: Callable[[], object]) -> bool:
    sound = True
    for card in (cards.H100, cards.T4):
        with recording(card) as passes:
            run()
        for program in dict.fromkeys(each.program.filling(card) for each in passes):
            label = f"{name} | {program.kernel.function.__name__} | {card.name}"
            try:
                built = compile_for(card, program)
            except Exception as error:
                print(f"| {label} | DOES NOT COMPILE: {error!s:.300} |", flush=True)
                sound = False
                continue
            sound &= _reported(label, card, program.arguments()[1].units.shape[1], *built)
    return sound


def _reported(label: str, card: cards.Card, units: int, text: str, needed: int, seconds: float):
    """Print a kernel's row, and say whether its memory fits."""
    cost, budget = hlo.cost(text), budgets(card.free)[0]
    memory = f"{needed / 1e9:.2f} of {budget / 1e9:.0f}" + " OVER" * (needed > budget)
    counts = f"{cost.launches:.0f} | {cost.moved / 1e9:.2f} | {cost.waits:.0f}"
    times = f"{seconds:.1f} | {counts} | {1000 * card.seconds(cost):.2f}"
    print(f"| {label} | {units:,} | {memory} | {times} |", flush=True)
    return needed <= budget


def check_posterior() -> bool:
    """The sampler has a loop of its own, which holds all persons in one chunk."""
    df, calls, original = respondents(5000)(1), [], person_chains.compiled

    def recorded(kernel, static, *given):
        calls.append((kernel, static, given))
        return original(kernel, static, *given)

    # Its kernels are compiled before the chains run.
    with (
        patch.object(person_chains, "compiled", recorded),
        patch.object(stopping, "run", side_effect=InterruptedError),
        suppress(InterruptedError),
    ):
        sampled(jc, df, PART_WORTHS, device=DEVICE)
    sound = bool(calls)
    for card, (kernel, static, given) in product((cards.H100, cards.T4), calls):
        function = jax.jit(partial(kernel, *static))
        built = _compiled(function, _placed(card, given))
        sound &= _reported(f"posterior | {kernel.__name__} | {card.name}", card, 5000, *built)
    return sound


def goals() -> None:
    print(
        "\nLarge workloads are run in part, and scaled. The host's seconds are those of all its"
        "\ncores together, and include joining the blocks, which a GPU does itself."
    )
    columns = "Workload", "Passes", "Host, CPU s, measured", "H100, s, ESTIMATED", "Goal, s"
    print(header(columns))
    for workload in workloads(SHARE):
        with recording(cards.H100):
            call = workload.call(workload.data(), device=DEVICE)
        for _ in range(2):  # the first compiles
            with recording(cards.H100) as passes:
                start = time.process_time()
                call()
                host = time.process_time() - start - sum(each.seconds for each in passes)
        device = estimate(cards.H100, passes) / workload.share
        host /= workload.share if workload.grows_on_host else 1
        figures = f"{len(passes)} | {host:.3g} | {device:.3g} | {workload.goal}"
        print(f"| {workload.name} | {figures} |", flush=True)


def header(columns: tuple[str, ...]) -> str:
    return f"\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|"


def main() -> int:
    def fit(family):
        return family.fit(family.frame(), device=DEVICE)

    runs = {name: partial(fit, family) for name, family in FAMILIES.items()}
    for name in STUDIES:
        runs[f"{name} study"] = partial(studies.numbers, jc, name, studies.frame(), device=DEVICE)
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_check", description=__doc__)
    known = [*runs, "posterior", "goals"]
    parser.add_argument("names", nargs="*", help=f"of {', '.join(known)} (default: all)")
    names = parser.parse_args().names or known
    if unknown := set(names) - set(known):
        parser.error(f"nothing is called {', '.join(sorted(unknown))}; see --help")
    print("Nothing here ran on a GPU. Counts are for one chunk, and one trip of a loop over draws.")
    kernel = "Model", "Kernel", "Card", "Chunk", "Memory, GB", "Compiling, CPU s"
    print(header((*kernel, "Launches", "Moved, GB", "Waits", "ms, ESTIMATED")))
    results = [check(name, runs[name]) for name in names if name in runs]
    if "posterior" in names:
        results.append(check_posterior())
    if "goals" in names:
        goals()
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
